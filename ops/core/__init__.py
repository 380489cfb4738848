"""Tensors, devices, Ops, and the compiling and running of plans, shared by all operators."""
