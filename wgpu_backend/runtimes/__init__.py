"""One module for each implementation of WebGPU, and what they share."""
