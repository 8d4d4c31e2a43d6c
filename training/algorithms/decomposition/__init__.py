"""Projections and low-rank models."""
