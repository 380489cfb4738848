"""A row for each public function, each Tensor operator, and each kind of ONNX kernel.

The sizes are awkward on purpose: few are multiples of four, and none was tuned to.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import wgpu_ops as ops

from .calls import Array, Data, Node, Row, Sizes

Operands = Callable[[Data], Sequence[Array]]

IMAGE = Sizes((1, 12, 14, 10), (7, 60, 202, 254))
VOLUME = Sizes((1, 4, 7, 9, 5), (1, 24, 93, 101, 87))
ROWS = Sizes((5, 37), (20_011, 1003))
LONG_ROWS = Sizes((2, 301), (61, 262_148))
SHORT_ROWS = Sizes((37, 3), (5_000_011, 3))
SCAN = Sizes((7, 9, 5), (211, 301, 283))
TOKENS = Sizes((1, 2, 9, 8), (3, 12, 577, 64))
MANY_TOKENS = Sizes((1, 1, 33, 8), (1, 8, 4100, 40))
# The rows, terms and columns of products.
PRODUCT = Sizes((5, 7, 3), (3001, 1500, 2047))
MATRIX_BY_VECTOR = Sizes((9, 7, 1), (6007, 4100, 1))
VECTOR_BY_MATRIX = Sizes((1, 7, 9), (1, 4100, 6007))
LONG_PRODUCT = Sizes((3, 99, 2), (24, 400_009, 20))
LEVELS = ops.Quantization(1 / 128, 3)
FLOAT32 = ("float32",)


def pair(data: Data) -> list[Array]:
    """Return two operands of one shape. The second is far from zero, so that it can divide."""
    return [data.floats(), data.floats(low=0.5, high=2)]


def positive_pair(data: Data) -> list[Array]:
    """Return two positive operands of one shape."""
    return [data.floats(low=0.5, high=2), data.floats(low=0.5, high=2)]


def masks(data: Data) -> list[Array]:
    """Return two boolean operands."""
    return [data.mask(), data.mask()]


def with_vectors(count: int, axis: int = 1) -> Operands:
    """Return the maker of a tensor and of `count` positive vectors along one of its axes."""
    return lambda d: [d.floats(), *(d.floats(d.shape[axis], low=0.5) for _ in range(count))]


def with_filters(columns: int | None, kernel: int) -> Operands:
    """Return the maker of an image and its filters. With None, they keep its channels."""

    def make(data: Data) -> list[Array]:
        _, channels, *size = data.shape
        return [data.floats(), data.floats(columns or channels, channels, *[kernel] * len(size))]

    return make


def with_grid(data: Data) -> list[Array]:
    """Return an image and a smooth warp of it, as registration makes."""
    batch, _, *size = data.shape
    axes = np.meshgrid(*(np.linspace(-1, 1, n, dtype="f") for n in size), indexing="ij")
    grid = np.stack([x + 0.1 * np.sin(3 * y) for x, y in zip(axes[::-1], axes, strict=True)], -1)
    src = data.floats()
    return [src, np.repeat(grid[None], batch, 0).astype(src.dtype)]


def factors(data: Data) -> list[Array]:
    """Return the operands of a product."""
    rows, terms, columns = data.shape
    return [data.floats(rows, terms), data.floats(terms, columns)]


def with_weight(data: Data) -> list[Array]:
    """Return the operands of a fully connected layer."""
    rows, terms, columns = data.shape
    return [data.floats(rows, terms), data.floats(columns, terms), data.floats(columns)]


def triple(data: Data) -> list[Array]:
    """Return three operands of one shape."""
    return [data.floats() for _ in range(3)]


def with_rows(data: Data) -> list[Array]:
    """Return a matrix, and as many random numbers of its rows."""
    return [data.floats(), data.indices(data.shape[0], data.shape[0])]


def with_columns(data: Data) -> list[Array]:
    """Return a matrix, and a random number of a column for each element."""
    return [data.floats(), data.indices(data.shape[1])]


def with_rotations(data: Data) -> list[Array]:
    """Return tokens of (batch, heads, length, width), and cosines and sines for half the width."""
    batch, _, length, width = data.shape
    return [data.floats(), *(data.floats(batch, length, width // 2) for _ in range(2))]


def rotated(torch: Any, x: Any, cos: Any, sin: Any) -> Any:
    """Apply a rotary embedding in PyTorch."""
    (first, second), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


def correlated(torch: Any, x: Any, kernel: Any) -> Any:
    """Filter a volume in PyTorch, with zeros around it."""
    return torch.nn.functional.conv3d(x[None, None], kernel[None, None], padding=1)[0, 0]


def resampled(torch: Any, x: Any) -> Any:
    """Resample a volume in PyTorch to the shape that `resample`'s row asks for."""
    return torch.nn.functional.interpolate(x[None, None], larger(x), mode="trilinear")[0, 0]


def larger(x: Any) -> list[int]:
    """Return a shape that is a third larger than an array's."""
    return [4 * n // 3 for n in x.shape]


def quantized(torch: Any, x: Any) -> Any:
    """Quantise to `LEVELS` in PyTorch, with halves away from zero."""
    return (x.float() * 128).add_(x.sign(), alpha=0.5).trunc_().add_(3).clamp_(-128, 127).char()


def functional(name: str, *arguments: Any, **options: Any) -> Callable[..., Any]:
    """Return the peer that calls a function of `torch.nn.functional`, after the operands."""
    return lambda t, *x: getattr(t.nn.functional, name)(*x, *arguments, **options)


def method(name: str, *arguments: Any, **options: Any) -> Callable[..., Any]:
    """Return the peer that calls a method of the first operand."""
    return lambda _, x, *others: getattr(x, name)(*others, *arguments, **options)


def row(
    function: Callable[..., Any], sizes: Sizes, kind: str = "", *given: Any, **fields: Any
) -> Row:
    """Return a row that is named after its function, and after the `kind` of call."""
    return Row(f"{function.__name__}_{kind}".rstrip("_"), function, sizes, *given, **fields)


def node(ours: Node, sizes: Sizes, peer: Callable[..., Any], kind: str = "", **fields: Any) -> Row:
    """Return a row that is named after its ONNX operator, and after the `kind` of call."""
    return Row(f"{ours.kind}_{kind}".rstrip("_"), ours, sizes, peer=peer, **fields)


def of_tensors(function: Callable[..., Any], operands: Operands, **fields: Any) -> Row:
    """Return the row of one of Python's operators, which PyTorch's tensors have too."""
    name = f"operator_{function.__name__}".rstrip("_")
    return Row(name, function, ROWS, {}, operands, takes_arrays=False, **fields)


def convolution(function: Callable[..., Any], sizes: Sizes, stride: int, kernel: int) -> Row:
    """Return the row of a convolution or a transposed one, with PyTorch's order of weights."""
    options = {"stride": stride, "padding": (kernel - 1) // 2}
    order = "IO" if "transpose" in function.__name__ else "OI"
    ours = options | {"weights_layout": order + "DHW"[5 - len(sizes.small) :]}
    peer = functional(function.__name__, **options)
    return row(function, sizes, "", ours, with_filters(None, kernel), peer, images=1)


BINARY = ops.add, ops.sub, ops.mul, ops.div, ops.maximum, ops.minimum
ALONG = {
    "rows": (ROWS, -1),
    "columns": (ROWS, 0),
    "long": (LONG_ROWS, -1),
    "short": (SHORT_ROWS, -1),
}
PRODUCTS = {"": PRODUCT, "vector": MATRIX_BY_VECTOR, "row": VECTOR_BY_MATRIX, "long": LONG_PRODUCT}
WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1}
ATTENTION = functional("scaled_dot_product_attention")

# fmt: off
FUNCTIONS = [
    *(row(each, ROWS, operands=pair) for each in BINARY),
    row(ops.add, ROWS, "broadcast", operands=with_vectors(1)),
    row(ops.activate, ROWS, "", {"activation": "gelu"}, peer=functional("gelu")),
    row(ops.prelu, IMAGE, operands=with_vectors(1), images=1),
    row(ops.where, ROWS, operands=lambda d: [d.mask(), *pair(d)]),
    row(ops.quantize, ROWS, "", {"quantization": LEVELS, "dtype": "int8"}, peer=quantized),
    row(ops.dequantize, ROWS, operands=lambda d: [d.indices(99).astype(np.int8)],
        peer=lambda _, x: (x - 3) / 128, dtypes=FLOAT32, quantization=LEVELS, takes_arrays=False),

    *(row(each, sizes, kind, {"dim": dim})
      for each in (ops.sum, ops.mean, ops.amax, ops.argmax, ops.softmax)
      for kind, (sizes, dim) in ALONG.items()),
    row(ops.amin, ROWS, "all"),
    row(ops.softmax, VOLUME, "channels", {"dim": 1}),

    *(Row(f"layer_norm_{kind}", lambda x, *a: ops.layer_norm(x, x.shape[-1:], *a), sizes, {},
          with_vectors(2), lambda t, x, *a: t.layer_norm(x, x.shape[-1:], *a))
      for kind, sizes in (("rows", ROWS), ("long", LONG_ROWS))),
    row(ops.batch_norm, IMAGE, operands=with_vectors(4), images=1),
    row(ops.instance_norm, VOLUME, images=1),
    row(ops.group_norm, IMAGE, "", {"num_groups": 4}, images=1),

    *(row(each, IMAGE, "", WINDOW, images=1) for each in (ops.max_pool2d, ops.avg_pool2d)),
    *(row(each, VOLUME, "", WINDOW, images=1) for each in (ops.max_pool3d, ops.avg_pool3d)),
    convolution(ops.conv2d, IMAGE, 1, 3),
    convolution(ops.conv3d, VOLUME, 1, 3),
    convolution(ops.conv_transpose2d, IMAGE, 2, 2),
    convolution(ops.conv_transpose3d, VOLUME, 2, 2),
    row(ops.correlate, SCAN, "", {"mode": "constant"}, lambda d: [d.floats(), d.floats(3, 3, 3)],
        correlated, dtypes=FLOAT32),

    *(row(ops.matmul, sizes, kind, operands=factors) for kind, sizes in PRODUCTS.items()),
    *(row(ops.linear, PRODUCTS[kind], kind, operands=with_weight) for kind in ("", "row")),
    row(ops.matmul, TOKENS, "batched",
        operands=lambda d: [d.floats(), d.floats().swapaxes(2, 3).copy()]),
    row(ops.attention, TOKENS, operands=triple, peer=ATTENTION),
    row(ops.attention, MANY_TOKENS, "long", operands=triple, peer=ATTENTION),

    *(row(ops.interpolate, sizes, mode, {"scale_factor": 1.5, "mode": mode}, images=1)
      for sizes, mode in ((IMAGE, "nearest"), (IMAGE, "bilinear"), (VOLUME, "trilinear"))),
    Row("resample", lambda x: ops.resample(x, larger(x)), SCAN, peer=resampled, dtypes=FLOAT32),
    *(row(ops.grid_sample, sizes, kind, {"align_corners": False}, with_grid, images=1)
      for sizes, kind in ((IMAGE, "2d"), (VOLUME, "3d"))),

    row(ops.pad, IMAGE, "", {"padding": {2: 3, 3: 2}}, peer=functional("pad", (2, 2, 3, 3))),
    *(Row(f"cat_{kind}", lambda *x, dim=dim: ops.cat(x, dim), IMAGE, {}, pair,
          lambda t, *x, dim=dim: t.cat(x, dim))
      for kind, dim in (("channels", 1), ("width", -1))),
    *(row(ops.permute, IMAGE, kind, {"dims": dims},
          peer=lambda _, x, d=dims: x.permute(d).contiguous())
      for kind, dims in (("channels", (0, 2, 3, 1)), ("sides", (0, 1, 3, 2)))),
    row(ops.strided_slice, IMAGE, "", {"slices": np.s_[..., 1:, ::2]},
        peer=lambda _, x: x[..., 1:, ::2].contiguous()),
    Row("gather", lambda x, at: ops.gather(x, 1, at), ROWS, {}, with_columns,
        lambda _, x, at: x.gather(1, at)),
    row(ops.scatter, ROWS, "", {"function": "add"}, lambda d: [d.floats(), *with_rows(d)],
        lambda _, x, updates, at: x.index_add(0, at, updates)),
]

TENSOR_OPERATORS = [
    *(of_tensors(getattr(operator, name), pair)
      for name in ("add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "eq", "ne")),
    *(of_tensors(each, positive_pair) for each in (operator.floordiv, operator.mod, operator.pow)),
    *(of_tensors(each, masks, dtypes=FLOAT32)
      for each in (operator.and_, operator.or_, operator.xor)),
    *(of_tensors(each, lambda d: [d.floats()]) for each in (operator.neg, operator.abs)),
    of_tensors(operator.invert, lambda d: [d.mask()], dtypes=FLOAT32),
    Row("operator_matmul", operator.matmul, PRODUCT, operands=factors, takes_arrays=False),
    Row("operator_number", lambda x: 2.5 * x, ROWS, takes_arrays=False),
    Row("operator_getitem", lambda x: x[:, 1:, 3:], IMAGE, peer=lambda _, x: x[:, 1:, 3:].clone(),
        takes_arrays=False),
    Row("operator_astype", lambda x: x.astype("float16"), ROWS, peer=method("half"), dtypes=FLOAT32,
        takes_arrays=False),
]

ONNX_OPERATORS = [
    node(Node("Erf"), ROWS, method("erf")),
    node(Node("Conv", pads=[1] * 4), IMAGE, functional("conv2d", padding=1),
         operands=with_filters(None, 3), images=1),
    node(Node("Gemm", transB=1), PRODUCT, functional("linear"), operands=with_weight),
    node(Node("Einsum", equation="bhid,bhjd->bij"), TOKENS,
         lambda t, *x: t.einsum("bhid,bhjd->bij", *x), operands=pair),
    node(Node("DFT", None, -2, onesided=1), Sizes((3, 10, 1), (20_011, 400, 1)),
         lambda t, x: t.view_as_real(t.fft.rfft(x[..., 0])), dtypes=FLOAT32),
    node(Node("Attention", is_causal=1), TOKENS,
         functional("scaled_dot_product_attention", is_causal=True), operands=triple),
    node(Node("RotaryEmbedding"), TOKENS, rotated, operands=with_rotations),
    node(Node("QuantizeLinear", np.float32(1 / 128), np.int8(3)), ROWS,
         lambda _, x: (x * 128).round_().add_(3).clamp_(-128, 127).char(), dtypes=FLOAT32),

    node(Node("RMSNormalization"), ROWS,
         lambda t, x, scale: t.rms_norm(x, x.shape[-1:], scale, 1e-5), operands=with_vectors(1)),
    node(Node("LpNormalization", axis=1), IMAGE, functional("normalize"), images=1),
    node(Node("LRN", size=5), IMAGE, functional("local_response_norm", 5), images=1),
    node(Node("LogSoftmax", axis=1), VOLUME, method("log_softmax", 1), images=1),
    node(Node("LpPool", kernel_shape=[2, 2], strides=[2, 2]), IMAGE, functional("lp_pool2d", 2, 2),
         images=1),
    node(Node("GlobalAveragePool"), IMAGE, functional("adaptive_avg_pool2d", 1), images=1),
    node(Node("ReduceProd", [-1]), SHORT_ROWS, method("prod", -1, True)),
    node(Node("ReduceL2", [-1]), ROWS, method("norm", dim=-1, keepdim=True)),
    node(Node("ReduceLogSumExp", [-1]), ROWS, method("logsumexp", -1, True)),
    node(Node("ArgMin", axis=1), VOLUME, method("argmin", 1, True), images=1),
    *(node(Node("CumSum", dim), sizes, method("cumsum", dim), kind, dtypes=FLOAT32)
      for kind, (sizes, dim) in ALONG.items()),
    *(node(Node("TopK", [5], outputs=2), sizes, lambda _, x: x.topk(5).values, kind)
      for kind, sizes in (("rows", ROWS), ("long", LONG_ROWS))),

    node(Node("Resize", None, np.array([1, 1, 2, 2], "f"), mode="cubic"), IMAGE,
         functional("interpolate", scale_factor=2, mode="bicubic"), "cubic", images=1),
    node(Node("Resize", None, np.array([1, 1, 0.5, 0.5], "f"), mode="linear", antialias=1,
              exclude_outside=1),
         IMAGE, functional("interpolate", scale_factor=0.5, mode="bilinear", antialias=True),
         "antialias", images=1),
    node(Node("DepthToSpace", blocksize=2, mode="CRD"), IMAGE, functional("pixel_shuffle", 2),
         images=1),
    node(Node("SpaceToDepth", blocksize=2), IMAGE,
         lambda t, x: t.cat([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1), images=1),
    node(Node("Pad", [0, 0, 3, 2] * 2, mode="reflect"), IMAGE,
         functional("pad", (2, 2, 3, 3), "reflect"), images=1),
    node(Node("Tile", [2, 3]), ROWS, method("repeat", 2, 3)),
    node(Node("Trilu"), ROWS, method("triu")),
    node(Node("OneHot", 7, np.array([0, 1], "f")), Sizes((5, 9), (2003, 1501)),
         lambda t, x: t.nn.functional.one_hot(x, 7).float(), operands=lambda d: [d.indices(7)],
         dtypes=FLOAT32),
    node(Node("Gather"), ROWS, lambda _, x, at: x.index_select(0, at), operands=with_rows),
    node(Node("GatherND"), ROWS, lambda _, x, at: x[at[:, 0], at[:, 1]],
         operands=lambda d: [d.floats(), d.indices(min(d.shape), math.prod(d.shape) // 4, 2)]),
    node(Node("ScatterElements", axis=1, reduction="add"), ROWS,
         lambda _, x, at, updates: x.scatter_add(1, at, updates),
         operands=lambda d: [*with_columns(d), d.floats()]),
]
# fmt: on

ROWS_BY_NAME = {each.name: each for each in (*FUNCTIONS, *TENSOR_OPERATORS, *ONNX_OPERATORS)}
CALLS = [call for each in ROWS_BY_NAME.values() for call in each.calls()]
