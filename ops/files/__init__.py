"""Reads and writes scans and pictures as arrays with a geometry. Nothing here uses the GPU."""
