"""What an ONNX artifact holds, and how it is run."""
