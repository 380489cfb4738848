"""Tensors, devices, Ops, and how a plan becomes commands. Knows no particular operator."""
