"""Single calls of functions, Tensor operators and ONNX operators, as rows of a table make them."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

import wgpu_ops as ops

from .base import UnsupportedError, WrongAnswerError

Shape = tuple[int, ...]
Array = NDArray[Any]
TOLERANCES = {"float32": 1e-4, "float16": 5e-3}
# The share of integers that may differ, since near ties fall either way.
MOST_UNEQUAL = 1e-3
# A prime, so that no two rows of an operand repeat each other.
NOISE_LENGTH = 1_000_003


class Data:
    """Makes a call's seeded operands. `shape` is the row's small or large one."""

    def __init__(self, shape: Shape, dtype: str) -> None:
        self.shape, self._dtype, self._random = shape, dtype, np.random.default_rng(0)

    def floats(self, *shape: int, low: float = -1, high: float = 1) -> Array:
        """Return uniform floats, by default of the row's shape."""
        shape = shape or self.shape
        noise = self._random.uniform(low, high, min(math.prod(shape), NOISE_LENGTH))
        return np.resize(noise.astype(self._dtype), shape)

    def indices(self, end: int, *shape: int) -> Array:
        """Return int64 from 0 to before `end`, by default of the row's shape."""
        return self._random.integers(end, size=shape or self.shape)

    def mask(self) -> Array:
        """Return booleans of the row's shape."""
        return self.floats() > 0


class Node:
    """An ONNX operator with its attributes. `constants` are the inputs after the operands."""

    def __init__(self, kind: str, *constants: object, outputs: int = 1, **attributes: Any) -> None:
        self.kind, self._constants = kind, constants
        self._outputs, self._attributes = outputs, attributes

    def model(self, arrays: Sequence[Array], images: int) -> Any:
        """Return a model of this node alone. Its first `images` inputs have channels last."""
        if not find_spec("onnx"):
            raise UnsupportedError("onnx is not installed")
        from onnx import helper, numpy_helper, shape_inference

        rank = arrays[0].ndim
        inputs = [
            helper.make_tensor_value_info(
                f"x{n}", helper.np_dtype_to_tensor_dtype(a.dtype), a.shape
            )
            for n, a in enumerate(arrays)
        ]
        nodes = [
            helper.make_node(
                "Transpose", [f"x{n}"], [f"t{n}"], perm=[0, rank - 1, *range(1, rank - 1)]
            )
            for n in range(images)
        ]
        names = [f"{'t' if n < images else 'x'}{n}" for n in range(len(arrays))]
        weights = []
        for number, constant in enumerate(self._constants):
            names.append("" if constant is None else f"c{number}")
            if constant is not None:
                weights.append(numpy_helper.from_array(np.asarray(constant), names[-1]))
        results = [f"y{n}" for n in range(self._outputs)]
        nodes.append(helper.make_node(self.kind, names, results, **self._attributes))
        if images:
            nodes.append(helper.make_node("Transpose", ["y0"], ["y"], perm=[0, *range(2, rank), 1]))
        output = helper.make_empty_tensor_value_info("y" if images else "y0")
        graph = helper.make_graph(nodes, self.kind, inputs, [output], weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])
        return shape_inference.infer_shapes(model, strict_mode=True)


class Sizes(NamedTuple):
    """The shapes of a row's small and large call. An image's channels come first."""

    small: Shape
    large: Shape


@dataclass(frozen=True)
class Row:
    """An operator with its options, and the call that does the same in PyTorch.

    Attributes:
        name: The name in the tables.
        ours: A function of wgpu-ops or of Tensors, or an ONNX node.
        sizes: The shapes that `operands` is given.
        options: The keyword arguments of `ours`.
        operands: Makes the positional arguments, as PyTorch takes them.
        peer: PyTorch's call, as a function of `torch` and the operands. By default it is the
            function of the same name, with the same `options`.
        images: How many of the first operands have a layout, as the result then has too.
        dtypes: The float types in which both libraries run it.
        quantization: That of the first operand, as a Tensor.
        takes_arrays: Whether `ours` takes host arrays too.
    """

    name: str
    ours: Callable[..., Any] | Node
    sizes: Sizes
    options: Mapping[str, Any] = field(default_factory=dict)
    operands: Callable[[Data], Sequence[Array]] = lambda data: [data.floats()]
    peer: Callable[..., Any] | None = None
    images: int = 0
    dtypes: Sequence[str] = tuple(TOLERANCES)
    quantization: ops.Quantization | None = None
    takes_arrays: bool = True

    def calls(self) -> Iterator["Call"]:
        """Yield the row's call at each size, in each type and layout, and from each place."""
        layouts = (False, True) if self.images else (False,)
        places = (False, True) if self.takes_arrays else (False,)
        for variant in itertools.product(Sizes._fields, self.dtypes, layouts, places):
            yield Call(self.name, *variant)


@dataclass(frozen=True)
class Call:
    """One variant of a row. It names the row, whose functions could not be sent to a peer."""

    row_name: str
    size: str
    dtype: str
    is_channels_last: bool
    is_on_host: bool

    operator: ClassVar[str] = "call"
    rate_unit: ClassVar[str] = "calls/s"
    amount: ClassVar[float] = 1

    @property
    def name(self) -> str:
        """A name such as call_softmax_large_float16_host."""
        ends = ["last"] * self.is_channels_last + ["host" if self.is_on_host else "tensor"]
        return "_".join(["call", self.row_name, self.size, self.dtype, *ends])

    @property
    def row(self) -> Row:
        """The row that this is a variant of."""
        from .call_table import ROWS_BY_NAME

        return ROWS_BY_NAME[self.row_name]

    @property
    def images(self) -> int:
        """How many of the first operands have their channels last."""
        return self.row.images * self.is_channels_last

    def arrays(self) -> list[Array]:
        """Return the operands as wgpu-ops takes them."""
        arrays = self.row.operands(Data(getattr(self.row.sizes, self.size), self.dtype))
        moved = [np.ascontiguousarray(np.moveaxis(each, 1, -1)) for each in arrays[: self.images]]
        return [*moved, *arrays[self.images :]]

    def channels_first(self, tensors: Sequence[Any]) -> list[Any]:
        """Return views of torch tensors, made from `arrays`, with the axes that `peer` takes."""
        return [x.movedim(-1, 1) if n < self.images else x for n, x in enumerate(tensors)]

    def as_ours(self, result: Any) -> Any:
        """Return a view of `peer`'s result with the axes of ours."""
        return result.movedim(1, -1) if self.is_channels_last else result

    def peer(self) -> Callable[..., Any]:
        """Return PyTorch's call, as a function of the operands."""
        import torch

        if self.row.peer:
            return functools.partial(self.row.peer, torch)
        function = self.row.ours
        assert not isinstance(function, Node)
        if function.__module__.startswith(ops.__name__):
            name = function.__name__
            function = getattr(torch.nn.functional, name, None) or getattr(torch, name)
        return functools.partial(function, **self.row.options)

    def check(self, arrays: Sequence[Array], result: Array) -> None:
        """Compare a result with PyTorch's in strict float32, which runs on CUDA if it can."""
        if not find_spec("torch"):
            raise UnsupportedError("PyTorch, which gives the right answer, is not installed")
        import torch

        place = "cuda" if torch.cuda.is_available() else "cpu"
        tensors = [torch.from_numpy(array).to(place) for array in arrays]
        tensors = self.channels_first([x.float() if x.is_floating_point() else x for x in tensors])
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected = self.as_ours(self.peer()(*tensors))
        if result.shape != expected.shape:
            raise WrongAnswerError(f"the shape is {result.shape}, not {tuple(expected.shape)}")
        found = torch.from_numpy(result).to(place)
        if expected.is_floating_point():
            error = float((found.double() - expected).norm() / expected.double().norm())
            most = TOLERANCES[self.dtype]
        else:
            error, most = float((found != expected).float().mean()), MOST_UNEQUAL
        if not error <= most:
            raise WrongAnswerError(f"it differs from PyTorch's by {error:.2g}")
