"""Pretrained encoders: which may be used, their files, and the tokens that a text encoder reads."""
