"""WGSL templates. `wgpu_ops.templates` renders them."""
