"""Files, and `wgpu-ops run`."""
