"""Fitting one algorithm, with its preprocessing."""
