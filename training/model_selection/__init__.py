"""Choosing an algorithm and its parameters by cross-validation."""
