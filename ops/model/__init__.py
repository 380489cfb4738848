"""Runs ONNX models. Only `model.py` can be imported without the `onnx` package."""
