"""Checks that the layers share."""

from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.checks import float32_advice, one_of, require, unexpected
from ..core.splitting import Shape
from ..core.tensor_info import Infos, TensorInfo, is_integer
from ..kernels.formulas import COMPUTED_TYPES

FLOATS = ("float32", "float16")


def check_floats(infos: Infos, *others: str) -> TensorInfo:
    """Require src to be float32 or float16, and the inputs `others` to match it. Return src."""
    require(infos, "src", *others)
    src = infos["src"]
    if src.dtype.name not in FLOATS:
        raise ValidationError(
            f"src is {src.dtype}; expected float32 or float16. {float32_advice(src)}"
        )
    for name in others:
        if infos[name].dtype != src.dtype:
            raise ValidationError(
                f"{name} is {infos[name].dtype}; expected {src.dtype}, as src is. "
                f"Cast it with .astype('{src.dtype}')."
            )
    return src


def check_computed(name: str, info: TensorInfo) -> None:
    """Require a type that shaders can compute with."""
    if info.quantization:
        raise ValidationError(f"{name} is quantised. Use dequantize().")
    if info.dtype.name not in COMPUTED_TYPES:
        raise ValidationError(f"{name} is {info.dtype}; expected {', '.join(COMPUTED_TYPES)}.")


def check_dim(dim: Any, shape: Shape, name: str = "dim") -> int:
    """Check an axis of `shape`, which may count from the end, and return it counted from 0."""
    rank = len(shape)
    if not is_integer(dim) or not -rank <= dim < rank:
        raise unexpected(name, dim, f"one of the {rank} axes of {shape}")
    return int(dim) % rank


def check_dims(dims: Any, shape: Shape, name: str) -> Shape:
    """Check one axis or several distinct axes of `shape`, and return them counted from 0."""
    given = dims.tolist() if isinstance(dims, np.ndarray) else dims
    if not isinstance(given, list | tuple | range):
        return (check_dim(given, shape, name),)
    axes = tuple(check_dim(dim, shape, f"an entry of {name}") for dim in given)
    if len(set(axes)) < len(axes):
        raise ValidationError(f"{name} is {dims!r}, which names an axis twice.")
    return axes


def channel_axis(layout: object, src: TensorInfo, ranks: Shape = (2, 3, 4, 5)) -> int:
    """Check src's number of axes against `ranks`, and return the channel axis of `layout`.

    A layout of None puts the channels last.
    """
    if len(src.shape) not in ranks:
        expected = " or ".join(f"N{'DHW'[5 - rank :]}C" for rank in ranks)
        remedy = " Add the missing ones with size 1." if len(src.shape) < min(ranks) else ""
        raise ValidationError(f"src has shape {src.shape}; expected the axes {expected}.{remedy}")
    space = "DHW"[5 - len(src.shape) :]
    choices = dict.fromkeys((f"N{space}C", f"NC{space}"))
    return len(space) + 1 if layout is None else one_of("layout", layout, choices).index("C")
