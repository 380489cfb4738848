"""Runs a graph of PyTorch's operators as a `Model`, with the weights that each call gives it."""

import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from wgpu_backend.errors import OutOfMemoryError, ValidationError
from wgpu_backend.threads import in_background

from ..core.arrays import Arrays
from ..core.device import Device, default_device
from ..onnx.model import Model
from ..onnx.options import LoadOptions
from ..onnx.pytorch import SizeCondition, cause_of, to_onnx
from ..onnx.reader import read_graph
from ..onnx.tracing import Tracer
from . import notes
from .exports import Condition, blank_like, exported, sizes_like
from .functional import IS_WEIGHT


class Settings(NamedTuple):
    """The options of the backend."""

    loading: LoadOptions
    device: Device | None


class _Loaded:
    """An ONNX graph with a copy of some weights, and its Model once that has run."""

    def __init__(self, tracer: Tracer, weights: Mapping[str, Any]) -> None:
        self.tracer, self._weights = tracer, weights
        self.model: Model | None = None

    def has(self, weights: Mapping[str, Any]) -> bool:
        """Return whether these weights have the bits of the copy.

        PyTorch's count of changes would not do, since it misses those made through `.data`.
        """
        return all(_have_same_bits(weights[name], own) for name, own in self._weights.items())


class ExportedModel:
    """A GraphModule in ONNX, whose weights are among its arguments.

    Attributes:
        suits: Whether it is right for a later call's sizes. With `fixes_sizes`, no others do.

    Raises:
        ValidationError: If PyTorch cannot export the module, or `Model` refuses it.
    """

    def __init__(
        self, module: Any, arguments: Sequence[Any], settings: Settings, fixes_sizes: bool = False
    ) -> None:
        self._module, self._settings = module, settings
        inputs = module.graph.find_nodes(op="placeholder")
        results, self._structure = tree_flatten(module.graph.output_node().args[0])
        self._traced_results = [node.meta["val"] for node in results]
        examples = [_widened(blank_like(each)) for each in arguments]
        traced = examples if fixes_sizes else [node.meta["val"] for node in inputs]
        try:
            program = exported(self._to_tensors, examples, traced)
            converted = to_onnx(program)
        except Exception as error:  # PyTorch's errors have no common class.
            raise ValidationError(f"it cannot be exported. {cause_of(error)}") from error
        free = SizeCondition.of(converted.exported_program)
        self.suits: Condition = sizes_like(arguments) if fixes_sizes else free.holds_for
        self._graph = read_graph(converted.model_proto)
        # A number that the export has fixed is no input.
        given = [x for x in program.graph_signature.input_specs if x.kind == InputKind.USER_INPUT]
        kept = [at for at, each in enumerate(given) if not isinstance(each.arg, ConstantArgument)]
        places = {spec.name: at for spec, at in zip(self._graph.inputs, kept, strict=True)}
        self._weights = {name: at for name, at in places.items() if inputs[at].meta.get(IS_WEIGHT)}
        self._data = {name: at for name, at in places.items() if name not in self._weights}
        # Modules of one class share their graph, so each has an entry, by its weights' identities.
        self._loaded: dict[tuple[int, ...], _Loaded] = {}
        self._load({name: arguments[at] for name, at in self._weights.items()})

    def run(self, *arguments: Any) -> Any:
        """Return the module's results. PyTorch takes a call that the device refuses."""
        weights = {name: arguments[at] for name, at in self._weights.items()}
        inputs = {name: _as_array(arguments[at]) for name, at in self._data.items()}
        try:
            arrays = self._run_if_unchanged(weights, inputs)
            arrays = arrays or self._run(self._load(weights), inputs)
            pairs = zip(self._graph.outputs, self._traced_results, strict=True)
            results = [_like(arrays[spec.name], traced) for spec, traced in pairs]
        except (ValidationError, OutOfMemoryError) as error:
            notes.left_to_pytorch("a part of this call", str(error))
            return self._module(*arguments)
        return tree_unflatten(results, self._structure)

    def _to_tensors(self, *arguments: Any) -> list[Any]:
        """Run the module as it is exported. Sizes among its results become tensors, for ONNX."""
        return [
            x if isinstance(x, torch.Tensor) else torch.scalar_tensor(x, dtype=torch.float64)
            for x in tree_leaves(_InFloat32(self._module).run(*arguments))
        ]

    def _run_if_unchanged(self, weights: Mapping[str, Any], inputs: Arrays) -> Arrays | None:
        """Run with the weights as last loaded, and meanwhile check that they have not changed."""
        if (loaded := self._loaded.get(tuple(map(id, weights.values())))) is None:
            return None
        is_current = in_background("weights", partial(loaded.has, weights))
        try:
            arrays = self._run(loaded, inputs)
        except ValidationError:
            if is_current.result():
                raise
        return arrays if is_current.result() else None

    def _run(self, loaded: _Loaded, inputs: Arrays) -> Arrays:
        device = self._settings.device or default_device()
        if loaded.model is None or loaded.model.device is not device:
            loaded.model = Model._of(loaded.tracer, device)
        return loaded.model.run(inputs)

    def _load(self, weights: Mapping[str, Any]) -> _Loaded:
        """Copy the weights into the ONNX graph as constants, and cache it while they exist."""
        key = tuple(map(id, weights.values()))
        if self._loaded.pop(key, None) is None:
            for tensor in weights.values():
                weakref.finalize(tensor, _unload, weakref.ref(self), key)
        dense = torch.contiguous_format
        copies = {name: x.detach().clone(memory_format=dense) for name, x in weights.items()}
        arrays = {name: _as_array(tensor) for name, tensor in copies.items()}
        tracer = Tracer(self._graph.with_constants(arrays), self._settings.loading)
        tracer.check()
        loaded = self._loaded[key] = _Loaded(tracer, copies)
        return loaded


class _InFloat32(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a graph with float32 in place of bfloat16, which WebGPU lacks."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return super().call_function(target, *torch.fx.node.map_aggregate((args, kwargs), _widened))


def _widened(value: Any) -> Any:
    """Return a tensor or a type as float32 if it is bfloat16, and anything else as it is."""
    if isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16:
        return value.float()
    return torch.float32 if value is torch.bfloat16 else value


def _unload(owner: weakref.ref[ExportedModel], key: tuple[int, ...]) -> None:
    if model := owner():
        model._loaded.pop(key, None)


def _as_array(value: Any) -> Any:
    return _widened(value).numpy(force=True) if isinstance(value, torch.Tensor) else np.array(value)


def _have_same_bits(first: Any, second: Any) -> bool:
    """Return whether two tensors are bitwise equal. Comparing up to 8 bytes at once is faster."""
    first, second = (x.detach().contiguous().view(-1).view(torch.uint8) for x in (first, second))
    words = f"i{np.gcd(first.nbytes, 8)}"
    return bool(
        torch.equal(*(torch.from_numpy(each.numpy().view(words)) for each in (first, second)))
    )


def _like(array: Any, traced: Any) -> Any:
    """Return a result as a number, or with its axes in PyTorch's order in memory.

    Later code may count on that order, as `Tensor.view` does.
    """
    if not isinstance(traced, torch.Tensor):
        return type(blank_like(traced))(array.item())
    result = torch.from_numpy(array)
    sizes = zip(traced.shape, result.shape, strict=False)
    has_sizes = all(own == size for size, own in sizes if isinstance(size, int))
    if not has_sizes or (result.ndim, result.dtype) != (traced.ndim, _widened(traced.dtype)):
        raise ValidationError("its export gives a result of another shape or type.")
    strides = [blank_like(stride) or np.inf for stride in traced.stride()]
    order = sorted(range(result.ndim), key=lambda axis: -strides[axis])
    if result.permute(order).is_contiguous():
        return result.to(traced.dtype)
    return torch.empty_permuted(result.shape, order, dtype=traced.dtype).copy_(result)
