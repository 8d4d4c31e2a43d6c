"""ONNX models that were trained elsewhere."""
