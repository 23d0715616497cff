"""Closed-loop simulation: traffic and rule-based planners."""
