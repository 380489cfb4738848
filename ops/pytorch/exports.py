"""Runs `torch.export` with dynamic shapes, and caches the results by their valid sizes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock
from torch.export import Dim

from ..onnx.pytorch import quietly
from . import notes

Runnable = Callable[..., Sequence[Any]]
# Whether an export is right for a call's arguments.
Condition = Callable[[Sequence[Any]], bool]
# Each holds its own copy of the weights.
MAX_EXPORTS = 8


class _Call(torch.nn.Module):  # type: ignore[misc]
    """A module that calls a function, since only modules can be exported."""

    def __init__(self, function: Runnable) -> None:
        super().__init__()
        self.function = function

    def forward(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def exported(function: Runnable, arguments: Sequence[Any], traced: Sequence[Any]) -> Any:
    """Return the ExportedProgram of a function of tensors and numbers.

    `traced` has the symbolic value of each argument. The sizes that are free there stay free.
    """

    def free_sizes(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return Dim.AUTO if isinstance(value, torch.SymInt) else None
        return [Dim.STATIC if isinstance(n, int) else Dim.AUTO for n in value.shape]

    examples, free = tuple(map(blank_like, arguments)), tuple(map(free_sizes, traced))
    sizes = (free,) if free else None
    return torch.export.export(_Call(function), examples, dynamic_shapes=sizes, strict=False)


def blank_like(value: Any) -> Any:
    """Return a plain tensor or number like a real or symbolic one. A tensor's memory is not set."""
    if isinstance(value, torch.Tensor):
        shape, strides = ([*map(blank_like, each)] for each in (value.shape, value.stride()))
        return torch.empty_strided(shape, strides, dtype=value.dtype)
    is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
    return value.node.hint if is_symbolic else value


def sizes_like(arguments: Sequence[Any]) -> Condition:
    """Return the condition that a call has the very sizes and numbers of these arguments."""

    def sizes_of(given: Sequence[Any]) -> list[object]:
        return [(x.shape, x.stride()) if isinstance(x, torch.Tensor) else x for x in given]

    sizes = sizes_of(arguments)
    return lambda given: sizes_of(given) == sizes


def any_sizes(arguments: Sequence[Any]) -> bool:
    """Accept every call. This is a Condition."""
    return True


class Exports:
    """The functions that have been built for one graph, each with the calls that it suits."""

    def __init__(self) -> None:
        self._built: list[tuple[object, Condition, Runnable]] = []

    def get(
        self,
        arguments: Sequence[Any],
        constants: object,
        build: Callable[[], tuple[Condition, Runnable]],
    ) -> Runnable:
        """Return a function that suits these arguments and `constants`, or else build one."""
        for own, suits, function in self._built:
            if own == constants and suits(arguments):
                return function
        if len(self._built) == MAX_EXPORTS:
            notes.say(
                "wgpu-ops keeps exporting a graph again, which is slow. If a Python number in it "
                "changes from call to call, pass that as a tensor."
            )
        # An export patches PyTorch's classes, which TorchDynamo must not see on another thread.
        with compile_lock, quietly(), torch.inference_mode(False), torch.no_grad():
            suits, function = build()
            self._built = [(constants, suits, function), *self._built[: MAX_EXPORTS - 1]]
        return function
