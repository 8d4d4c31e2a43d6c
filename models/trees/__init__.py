"""Decision trees as plain arrays, whichever library grew them, and as an ONNX operator."""
