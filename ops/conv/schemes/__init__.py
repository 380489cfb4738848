"""Ways to rewrite a convolution as another one, with light passes around it."""
