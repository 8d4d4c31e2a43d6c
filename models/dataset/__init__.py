"""A typed table or set of images, in memory and as stored."""
