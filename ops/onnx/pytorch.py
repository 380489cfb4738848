"""Exports a PyTorch module to ONNX, in memory."""

import importlib.util
import io
import itertools
import warnings
from typing import Any

import numpy as np
import torch

from wgpu_backend.errors import ValidationError

from ..core.tensor import Tensor

# The first that has GridSample in 3D, AffineGrid and Gelu, and the older exporter's last.
OPSET = 20


def exported(module: Any, example: Any) -> Any:
    """Return a ModelProto or its bytes. The module is left as it was."""
    if not isinstance(module, torch.nn.Module):
        raise ValidationError(f"module is a {type(module).__name__}; expected a torch.nn.Module.")
    place = next(itertools.chain(module.parameters(), module.buffers()), torch.empty(0)).device
    arguments = tuple(
        _as_argument(each, place) for each in (example if isinstance(example, tuple) else [example])
    )
    modes = {each: each.training for each in module.modules()}
    # Each exporter takes modules that the other cannot. The newer needs onnxscript.
    exporters = [*([_with_dynamo] if importlib.util.find_spec("onnxscript") else []), _by_tracing]
    errors = []
    try:
        module.eval()
        for export in exporters:
            try:
                with warnings.catch_warnings(action="ignore"):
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
    return given.to(place) if isinstance(given, torch.Tensor) else given


def _with_dynamo(module: Any, arguments: tuple[Any, ...]) -> Any:
    program = torch.onnx.export(module, arguments, dynamo=True, opset_version=OPSET, verbose=False)
    return program.model_proto


def _by_tracing(module: Any, arguments: tuple[Any, ...]) -> bytes:
    torch.onnx.export(module, arguments, file := io.BytesIO(), dynamo=False, opset_version=OPSET)
    return file.getvalue()
