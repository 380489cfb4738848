"""Convolution and its tuner."""
