"""Inferring a column's type and notation from its cells."""
