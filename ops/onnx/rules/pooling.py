"""Rules for pooling, unpooling and folding blocks into an image."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wgpu_backend.errors import ValidationError

from ...core.arrays import Array
from ...core.tensor_info import TensorInfo
from ...graph.functions import broadcast, concatenate
from ...graph.indexing import scatter_flat, take
from ...graph.labels import labels_of
from ...graph.value import Value, elementwise
from ...kernels.expression import SRC
from ...kernels.statistics import ReduceOp
from ...kernels.windows import Window
from ...layers.pooling import PoolInfo, check_pool2d, check_pool3d, check_windows
from ...layers.windowed import WindowOp
from .table import REAL, Options, lowers
from .windows import SPATIAL, NodeWindows


@lowers("MaxPool", types=(*REAL, "int8", "uint8"), has_many_outputs=True, **SPATIAL)
@lowers("AveragePool", "LpPool", **SPATIAL)
def _pool(options: Options, src: Value) -> list[Value]:
    """Pool floats or 8-bit integers. An average of integers is a float32."""
    geometry, kind = NodeWindows(options, src, tuple(options["kernel_shape"])), options["kind"]
    # Pooling is as fast with the channels first, and leaves less to transpose afterwards.
    is_planar = src.order == tuple(range(src.rank)) and geometry.rank > 1
    info = PoolInfo(
        "max" if kind == "MaxPool" else "average",
        geometry.kernel,
        stride=geometry.strides,
        padding=geometry.padding(),
        dilation=geometry.dilations,
        ceil_mode=bool(options.get("ceil_mode")),
        count_include_pad=bool(options.get("count_include_pad")),
        layout=f"NC{geometry.axes}" if is_planar else None,
    )
    terms = src if is_planar else geometry.expand(src).channels_last()
    keeps_type = src.dtype.kind == "f" and kind != "LpPool"
    floats = TensorInfo(terms.ref.info.shape, src.dtype if keeps_type else np.float32)
    op = (check_pool3d if geometry.is_3d else check_pool2d)({"src": floats}, info)
    assert isinstance(op, WindowOp | ReduceOp)  # One window over everything is a reduction.
    op = replace(op, function="sum", term=abs(SRC) ** options["p"]) if kind == "LpPool" else op
    dst = TensorInfo(op.dst.shape, src.dtype) if kind == "MaxPool" else op.dst
    result = geometry.result(terms.apply_op(replace(op, inputs={"src": terms.ref.info}, dst=dst)))
    if kind == "LpPool":
        return [elementwise(lambda x: x.root(options["p"]), result, dtype=src.dtype)]
    if not any(options["outputs"][1:]):
        return [result]
    windows = [*check_windows(terms.shape[2:], geometry.kernel, info)]
    return [result, _places_of_maxima(options, src, windows[-geometry.rank :])]


def _taps_of(windows: Sequence[Window]) -> tuple[Array, Array]:
    """Return the coordinates of each tap, as (axes, outputs, taps), and whether it is inside."""
    outputs = np.indices([each.dst_size for each in windows]).reshape(len(windows), -1, 1)
    taps = np.indices([each.taps for each in windows]).reshape(len(windows), 1, -1)
    axes = zip(windows, outputs, taps, strict=True)
    places = np.array([w.stride * at - w.padding + w.dilation * tap for w, at, tap in axes])
    sizes = np.reshape([each.src_size for each in windows], (-1, 1, 1))
    return places, np.all((places >= 0) & (places < sizes), axis=0)


def _places_of_maxima(options: Options, src: Value, windows: Sequence[Window]) -> Value:
    """Return the position in the flattened src of each window's largest element."""
    taps, is_inside = _taps_of(windows)
    # A tap in the padding repeats the first one inside, so it never wins.
    first = np.take_along_axis(taps, is_inside.argmax(-1)[None, :, None], -1)
    places, sizes = tuple(np.where(is_inside, taps, first)), src.shape[2:]
    planes, area = math.prod(src.shape[:2]), math.prod(sizes)
    table = src.new_constant(np.ravel_multi_index(places, sizes))
    candidates = take(src.reshape(planes, area), table, 1).astype(np.float32)
    tap = labels_of(candidates, 2, allows_nan=True).squeeze([2])
    rows = src.new_constant(np.arange(is_inside.size, step=is_inside.shape[1]))
    counted = np.ravel_multi_index(places, sizes, order="F" if options["storage_order"] else "C")
    within = take(src.new_constant(counted.ravel()), tap + rows, 0)
    found = within + src.new_constant(area * np.arange(planes)[:, None])
    return found.reshape(*src.shape[:2], *(each.dst_size for each in windows))


@lowers("MaxUnpool", parameters={2: "output_shape"})
def _unpool(options: Options, src: Value, places: Value) -> Value:
    """Scatter into zeros. As in PyTorch and ONNX Runtime, `places` count the result's elements."""
    geometry = NodeWindows(options, src, tuple(options["kernel_shape"]))
    padding = geometry.explicit_padding()
    axes = zip(geometry.sizes, geometry.strides, geometry.kernel, padding, strict=True)
    sizes = [(n - 1) * stride + kernel - sum(pads) for n, stride, kernel, pads in axes]
    shape = tuple(options.integers("output_shape", (*src.shape[:2], *sizes[-geometry.rank :])))
    zeros = broadcast(src.new_constant(0.0), shape)
    return scatter_flat(zeros, places, src, "none", options["type"])


@lowers("Col2Im", parameters={1: "image_shape", 2: "block_shape"})
def _fold(options: Options, src: Value) -> Value:
    """Sum blocks into an image. Each pixel gathers the one block that puts each tap on it."""
    sizes, kernel = options.integers("image_shape"), options.integers("block_shape")
    rank, (batch, rows, blocks) = len(sizes), src.shape
    pads = options.integers("pads", [0] * 2 * rank)
    steps = (options.integers(name, [1] * rank) for name in ("strides", "dilations"))
    axes = zip(sizes, kernel, *steps, pads[:rank], pads[rank:], strict=True)
    windows = [
        Window(n, (n + before + after - (k - 1) * d - 1) // s + 1, k, s, d, before)
        for n, k, s, d, before, after in axes
    ]
    places, is_inside = _taps_of(windows)
    taps = math.prod(kernel)
    if rows % taps or len(is_inside) != blocks:
        raise ValidationError(f"blocks of {kernel} in {sizes} do not make the shape {src.shape}.")
    block, tap = np.nonzero(is_inside)
    # Where there is none, it takes a zero that is put after the blocks.
    table = np.full((taps, math.prod(sizes)), taps * blocks)
    table[tap, np.ravel_multi_index(tuple(places[:, block, tap]), sizes)] = tap * blocks + block
    flat = src.reshape(batch, rows // taps, taps * blocks)
    zeros = src.new_constant(np.zeros((batch, rows // taps, 1), np.float32))
    terms = take(concatenate([flat, zeros], 2), src.new_constant(table), 2)
    return terms.sum([2]).reshape(batch, rows // taps, *sizes)
