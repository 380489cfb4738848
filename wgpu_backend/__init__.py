"""The device manager behind `wgpu_ops`. It knows no operator, and none of its names is public."""
