"""The tiles of the convolution kernels: data that says how a kernel divides its work."""
