"""Advantages and policy objectives: arrays in, arrays out."""
