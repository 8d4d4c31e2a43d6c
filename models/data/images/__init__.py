"""Picture files, their folders and their pixels."""
