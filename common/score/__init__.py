"""Driving scores, and the rules they are built from."""
