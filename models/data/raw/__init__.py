"""A file as its reader returns it, before types are inferred."""
