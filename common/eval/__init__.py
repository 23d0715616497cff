"""Held-out scores, their intervals, and the report."""
