"""Finds the fastest kernel for each convolution, and remembers it."""
