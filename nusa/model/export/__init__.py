"""A model's whole decision as one ONNX file."""
