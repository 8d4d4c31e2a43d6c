"""Drift and warnings about the inputs of a served model."""
