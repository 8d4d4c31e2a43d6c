"""Errors, settings, logging and the types that every layer uses."""
