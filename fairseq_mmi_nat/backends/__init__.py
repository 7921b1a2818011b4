"""What runs the networks for decoding: PyTorch for a run, ONNX Runtime for a packed model."""
