"""Cuts a convolution into dispatches of a given kernel."""
