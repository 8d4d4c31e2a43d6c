"""Turning rows to predict into a model's input tensors."""
