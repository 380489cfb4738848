"""Planning of a convolution: splitting it into dispatches of a given kernel."""
