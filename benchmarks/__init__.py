"""Times wgpu-ops beside whichever peers are installed: `python -m benchmarks`."""
