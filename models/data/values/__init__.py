"""Parsers for numbers, dates and other cell values."""
