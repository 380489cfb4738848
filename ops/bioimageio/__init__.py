"""Reads bioimage.io model packages, and runs their ONNX weights with the steps they state."""
