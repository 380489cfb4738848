"""Direct convolution. 2D is 3D with a depth of one, from the checker on."""
