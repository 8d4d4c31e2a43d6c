"""Checking an uploaded model in a process of its own."""
