"""The choice of a convolution's kernel, by the built-in rule or by the tuner's measurements."""
