"""Ordinary and transposed convolution. The checker turns 2D into 3D with a depth of one."""
