"""One module for each other library. They are not installed with wgpu-ops."""
