"""Turns an ONNX file into a graph, and runs it as a `Model`."""
