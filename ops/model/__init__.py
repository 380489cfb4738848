"""Runs ONNX models. `model.py` imports the rest late, since the `onnx` package is an extra."""
