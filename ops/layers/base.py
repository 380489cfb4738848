"""What these operators share: a problem that plans itself and can be cut into smaller ones."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from wgpu_backend.errors import ValidationError

from ..core.checks import one_of, require, to_float32
from ..core.operator import Infos, Operator
from ..core.plan import Plan, Target
from ..core.splitting import Box, Shape
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo, is_integer

FLOATS = ("float32", "float16")
Data = Tensor | ArrayLike


@dataclass(frozen=True)
class LayerProblem(ABC):
    operands: tuple[tuple[str, TensorInfo], ...]
    dst: TensorInfo

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        return dict(self.operands)

    @property
    def whole_axes(self) -> Shape:
        """Those of dst that a part must span."""
        return ()

    @abstractmethod
    def plan(self, target: Target) -> Plan:
        """dst is not empty."""

    @abstractmethod
    def sources(self, box: Box) -> dict[str, Box]:
        """The box of each input that a box of dst depends on."""

    def part(self, box: Box) -> Self:
        """The problem that turns those sources into that box."""
        sources = self.sources(box)
        operands = tuple((name, _cut(info, sources[name])) for name, info in self.operands)
        return dataclasses.replace(self, operands=operands, dst=_cut(self.dst, box))


class Layer(Operator[LayerProblem]):
    @staticmethod
    def _plan(problem: LayerProblem, target: Target) -> Plan:
        return problem.plan(target) if problem.dst.nbytes else Plan()

    @staticmethod
    def _python_dtype(data: object, beside: DTypeLike | None) -> DTypeLike | None:
        """The type that a number or a list takes, beside an array of some type or none."""
        return beside or np.float32


def _cut(info: TensorInfo, box: Box) -> TensorInfo:
    shape = [len(range(size)[part]) for size, part in zip(info.shape, box, strict=True)]
    return TensorInfo(shape, info.dtype)


def operands_of(infos: Infos) -> tuple[tuple[str, TensorInfo], ...]:
    return tuple((name, info) for name, info in infos.items() if name != "dst")


def broadcast_box(box: Box, shape: Shape) -> Box:
    own = box[len(box) - len(shape) :]
    return tuple(part if size > 1 else slice(None) for size, part in zip(shape, own, strict=True))


def check_floats(infos: Infos, *others: str) -> TensorInfo:
    """Require src to be a float, and `others` to be of its type. Return src."""
    require(infos, "src", *others)
    src = infos["src"]
    if src.dtype.name not in FLOATS:
        raise ValidationError(f"src is {src.dtype}; expected float32 or float16. {to_float32(src)}")
    for name in others:
        if infos[name].dtype != src.dtype:
            raise ValidationError(
                f"{name} is {infos[name].dtype}; expected {src.dtype}, as src is. "
                f"Cast it with .astype('{src.dtype}')."
            )
    return src


def check_dim(dim: Any, shape: Shape, name: str = "dim") -> int:
    rank = len(shape)
    if not is_integer(dim) or not -rank <= dim < rank:
        raise ValidationError(f"{name} is {dim!r}; expected one of the {rank} axes of {shape}.")
    return int(dim) % rank


def check_dims(dims: Any, shape: Shape, name: str) -> Shape:
    given = dims.tolist() if isinstance(dims, np.ndarray) else dims
    listed = given if isinstance(given, list | tuple | range) else [given]
    axes = tuple(
        check_dim(dim, shape, name if listed is not given else f"an entry of {name}")
        for dim in listed
    )
    if len(set(axes)) < len(axes):
        raise ValidationError(f"{name} is {dims!r}, which names an axis twice.")
    return axes


def channel_axis(layout: object, src: TensorInfo, ranks: Shape = (2, 3, 4, 5)) -> int:
    if len(src.shape) not in ranks:
        expected = " or ".join(f"N{'DHW'[5 - rank :]}C" for rank in ranks)
        remedy = " Add the missing ones with size 1." * (len(src.shape) < min(ranks))
        raise ValidationError(f"src has shape {src.shape}; expected the axes {expected}.{remedy}")
    space = "DHW"[5 - len(src.shape) :]
    choices = dict.fromkeys((f"N{space}C", f"NC{space}"))
    return len(space) + 1 if layout is None else one_of("layout", layout, choices).index("C")
