"""Queries and changes, one module for each kind of record."""
