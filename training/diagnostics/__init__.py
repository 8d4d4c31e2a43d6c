"""Warnings about leakage, overfitting and splits."""
