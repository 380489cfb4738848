"""One module for each other library. They are not installed with wgpu-ops.

ONNX Runtime, ncnn and tinygrad each choose their own adapter. On a machine with several, show them
only the one to be timed, with `VK_DRIVER_FILES` on Linux.
Their packages are `onnxruntime` with `onnxruntime-ep-webgpu`, `ncnn`, and `tinygrad` with
`dawn-python`.
"""
