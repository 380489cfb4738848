"""The rules that turn ONNX operators into nodes of a graph. Importing them registers them."""

from . import (  # noqa: F401
    attention,
    contrib,
    convolution,
    elementwise,
    indexing,
    norms,
    pooling,
    products,
    quantization,
    reductions,
    resizing,
    shapes,
)
