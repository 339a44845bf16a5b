"""A fitted pipeline as one ONNX file."""
