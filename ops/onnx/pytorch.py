"""Exports a PyTorch module to ONNX, in memory."""

import importlib.util
import io
import itertools
import warnings
from contextlib import redirect_stderr
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from wgpu_backend.errors import ValidationError

from ..core.tensor import Tensor

# The first opset with 3D GridSample, AffineGrid and Gelu, and the last of the older exporter.
OPSET = 20
# The methods by which Python gets at a tensor's elements.
READS = ("__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy")


def exported(module: Any, example: Any) -> Any:
    """Export a module to ONNX, as a ModelProto or its bytes. The module is left unchanged."""
    if not isinstance(module, torch.nn.Module):
        raise ValidationError(f"module is a {type(module).__name__}; expected a torch.nn.Module.")
    place = next(itertools.chain(module.parameters(), module.buffers()), torch.empty(0)).device
    examples = example if isinstance(example, tuple) else [example]
    arguments = tuple(_as_argument(each, place) for each in examples)
    modes = {each: each.training for each in module.modules()}
    # Each exporter takes modules that the other cannot. The newer needs onnxscript.
    exporters = [*([_with_dynamo] if importlib.util.find_spec("onnxscript") else []), _by_tracing]
    errors = []
    try:
        module.eval()
        for export in exporters:
            try:
                with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
                    return export(module, arguments)
            except Exception as error:  # The module's own code may raise anything.
                errors.append(error)
    finally:
        for each, is_training in modes.items():
            each.training = is_training
    cause = str(errors[-1]).strip().partition("\n")[0]
    raise ValidationError(f"PyTorch could not export it: {cause}") from errors[0]


def _as_argument(given: Any, place: Any) -> Any:
    if isinstance(given, np.ndarray | Tensor):
        array = np.asarray(given)
        given = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), "C"))
    # A copy, since the exporters make one input of a tensor that is given twice.
    return given.to(place, copy=True) if isinstance(given, torch.Tensor) else given


def _with_dynamo(module: Any, arguments: tuple[Any, ...]) -> Any:
    program = torch.onnx.export(module, arguments, dynamo=True, opset_version=OPSET, verbose=False)
    return program.model_proto


def _by_tracing(module: Any, arguments: tuple[Any, ...]) -> bytes:
    with torch.no_grad(), _FollowingData(arguments):
        module(*arguments)
    torch.onnx.export(module, arguments, file := io.BytesIO(), dynamo=False, opset_version=OPSET)
    return file.getvalue()


class _FollowingData(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A torch function mode that refuses a module whose Python code reads its inputs' values.

    A trace of such a module would keep whatever the example gave.
    """

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self._data = WeakTensorKeyDictionary(dict.fromkeys(_tensors_in(arguments)))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(each in self._data for each in _tensors_in((args, kwargs))):
            if func.__name__ in READS:
                raise ValidationError(
                    "its Python code depends on the data, as in `if x.sum() > 0` or `x.item()`. "
                    "Use torch.where, or do that part outside the module."
                )
            changed = args[0] if func.__name__ == "__setitem__" else result
            self._data.update(dict.fromkeys(_tensors_in(changed)))
        return result


def _tensors_in(nested: Any) -> list[Any]:
    return [each for each in tree_leaves(nested) if isinstance(each, torch.Tensor)]
