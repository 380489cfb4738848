"""Exports graphs with free sizes, and keeps what was made of each for the sizes that it suits."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import Dim

from ..onnx.pytorch import SizeCondition, quietly

Runnable = Callable[..., Sequence[Any]]
# Each holds its own copy of the weights.
MAX_EXPORTS = 8
# PyTorch's tracing is not safe in threads.
_lock = threading.RLock()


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
    return torch.export.export(_Call(function), examples, dynamic_shapes=(free,), strict=False)


def blank_like(value: Any) -> Any:
    """Return a plain tensor or number like a real or symbolic one. A tensor's memory is not set."""
    if isinstance(value, torch.Tensor):
        shape, strides = ([*map(blank_like, each)] for each in (value.shape, value.stride()))
        return torch.empty_strided(shape, strides, dtype=value.dtype)
    is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
    return value.node.hint if is_symbolic else value


class Exports:
    """The functions that have been built for one graph, each with the calls that it suits."""

    def __init__(self) -> None:
        self._built: deque[tuple[object, SizeCondition, Runnable]] = deque(maxlen=MAX_EXPORTS)

    def get(
        self,
        arguments: Sequence[Any],
        constants: object,
        build: Callable[[], tuple[SizeCondition, Runnable]],
    ) -> Runnable:
        """Return a function that suits these arguments and `constants`, or else build one."""
        with _lock:
            for own, condition, function in self._built:
                if own == constants and condition.holds_for(arguments):
                    return function
            with quietly(), torch.inference_mode(False), torch.no_grad():
                condition, function = build()
            self._built.appendleft((constants, condition, function))
            return function
