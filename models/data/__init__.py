"""From the bytes of a file or request to typed rows."""
