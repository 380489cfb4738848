"""Programs that use wgpu-ops as anyone would."""
