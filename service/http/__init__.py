"""Request bodies, forms, error answers and request ids."""
