"""Devices, tensors, the operators' shell and the profiler."""
