"""Finds the fastest tile for each convolution, and remembers it."""
