"""Pretrained encoders as ONNX graphs, written from their weights. None of this needs torch."""
