"""Example programs that use wgpu-ops."""
