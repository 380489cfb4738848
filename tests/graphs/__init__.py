"""Graphs, ONNX models, and the command that runs one on files."""
