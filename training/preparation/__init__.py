"""Choosing a job's input columns and its test rows."""
