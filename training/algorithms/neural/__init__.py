"""Neural networks: the only code that imports torch."""
