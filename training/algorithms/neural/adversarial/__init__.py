"""The networks that are trained against a discriminator."""
