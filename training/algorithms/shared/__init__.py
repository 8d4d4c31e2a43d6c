"""Helpers for several families of algorithms."""
