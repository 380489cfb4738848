"""The contract of convolution."""

from collections.abc import Mapping

import numpy as np

from wgpu_backend.errors import ValidationError

from ..checks import flag, one_of, require
from ..planning.splitting import dense_strides
from ..tensor_info import TensorInfo, is_integer
from .geometry import Axis, check_geometry
from .info import ConvInfo
from .problem import ConvProblem

ACTIVATIONS = ("identity", "relu")


def check_convolution(axes: str, infos: Mapping[str, TensorInfo], info: object) -> ConvProblem:
    """Check a convolution over the spatial `axes`, which are "HW" or "DHW"."""
    info = ConvInfo() if info is None else info
    if not isinstance(info, ConvInfo):
        raise ValidationError(f"info is {info!r}; expected a ConvInfo.")
    _check_options(info)
    _check_types(infos)
    layout, weights_layout = _check_layouts(axes, info)
    src = _sizes_by_letter("src", infos["src"], layout)
    weights = _sizes_by_letter("weights", infos["weights"], weights_layout)
    if weights["I"] != src["C"]:
        raise ValidationError(
            f"src {infos['src'].shape} has {src['C']} channels as {layout}, but weights "
            f"{infos['weights'].shape} expect {weights['I']} as {weights_layout}. "
            "If their axes are in another order, set layout or weights_layout."
        )
    if "bias" in infos and infos["bias"].shape != (weights["O"],):
        raise ValidationError(
            f"bias has shape {infos['bias'].shape}; expected ({weights['O']},), "
            "one value for each output channel."
        )
    geometry = check_geometry(
        tuple(src[axis] for axis in axes), tuple(weights[axis] for axis in axes), info
    )
    dst = {"N": src["N"], "C": weights["O"]}
    dst.update({letter: axis.dst_size for letter, axis in zip(axes, geometry, strict=True)})
    weight_strides = dict(zip(weights_layout, dense_strides(infos["weights"].shape), strict=True))
    flat_depth = [Axis()] * (3 - len(axes))
    src_size, dst_size, kernel, stride, dilation, padding = zip(*flat_depth, *geometry, strict=True)
    return ConvProblem(
        batch=src["N"],
        channels=src["C"],
        columns=weights["O"],
        src_size=src_size,
        dst_size=dst_size,
        kernel=kernel,
        stride=stride,
        dilation=dilation,
        padding=padding,
        channels_first=layout[1] == "C",
        weight_strides=tuple(weight_strides.get(letter, 0) for letter in "DHWIO"),
        has_bias="bias" in infos,
        activation=_check_activation(info.activation),
        dst=TensorInfo([dst[letter] for letter in layout], np.float32),
    )


def _check_options(info: ConvInfo) -> None:
    if not is_integer(info.groups) or info.groups != 1:
        raise ValidationError(
            f"groups is {info.groups!r}; only 1 is supported. Convolve each group by itself."
        )
    if info.dst_quantization is not None:
        raise ValidationError("dst_quantization is set, but the result is float32. Leave it None.")
    flag("fast_math", info.fast_math)


def _check_activation(activation: object) -> str:
    return "identity" if activation is None else one_of("activation", activation, ACTIVATIONS)


def _check_types(infos: Mapping[str, TensorInfo]) -> None:
    require(infos, "src", "weights")
    for name, info in infos.items():
        if info.quantization is not None:
            raise ValidationError(f"{name} is quantised; expected float32. Dequantise it first.")
        if name != "dst" and info.dtype != np.float32:
            raise ValidationError(
                f"{name} is {info.dtype}; expected float32. Cast it with .astype('float32')."
            )


def _check_layouts(axes: str, info: ConvInfo) -> tuple[str, str]:
    default_weights = {f"N{axes}C": f"{axes}IO", f"NC{axes}": f"OI{axes}"}
    layout = f"N{axes}C" if info.layout is None else one_of("layout", info.layout, default_weights)
    weights = default_weights[layout] if info.weights_layout is None else info.weights_layout
    if not isinstance(weights, str) or sorted(weights) != sorted(f"OI{axes}"):
        raise ValidationError(
            f"weights_layout is {weights!r}; expected the letters of 'O{axes}I' in any order."
        )
    return layout, weights


def _sizes_by_letter(name: str, info: TensorInfo, layout: str) -> dict[str, int]:
    if len(info.shape) != len(layout):
        remedy = " Add the missing ones with size 1." if len(info.shape) < len(layout) else ""
        raise ValidationError(
            f"{name} has shape {info.shape}; expected the {len(layout)} axes {layout}.{remedy}"
        )
    return dict(zip(layout, info.shape, strict=True))
