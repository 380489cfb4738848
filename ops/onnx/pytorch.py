"""Exports a PyTorch module to ONNX, in memory."""

import functools
import importlib.util
import io
import itertools
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any, NamedTuple, Self

import numpy as np
import onnx
import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, has_free_symbols
from torch.utils._pytree import tree_leaves, tree_leaves_with_path, tree_unflatten
from torch.utils.weak import WeakTensorKeyDictionary

from wgpu_backend.errors import Error, ValidationError

from ..core.checks import unexpected
from ..core.splitting import Shape
from ..core.tensor import Tensor
from ..core.tensor_info import is_integer
from ..core.vocabulary import installing
from .aten import is_mistranslated, mended

# The first opset with 3D GridSample, AffineGrid and Gelu, and the last of the older exporter.
OPSET = 20
# The methods by which Python gets at a tensor's elements.
READS = ("__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy")
NOISY = "torch.onnx", "torch._subclasses", "onnxscript", "onnx_ir"


class SizeCondition(NamedTuple):
    """What PyTorch assumed of an export's free sizes, as where the code branches on one.

    Attributes:
        code: PyTorch's Python expression, in which `L["t0"]` is the first argument in `places`.
        places: The positions of the arguments that have free sizes.
        names: The names of those arguments.
    """

    code: str = "True"
    places: Sequence[int] = ()
    names: Sequence[str] = ()

    @classmethod
    def of(cls, program: Any) -> Self:
        """Return the condition of an ExportedProgram."""
        inputs = program.graph.find_nodes(op="placeholder")
        inputs = inputs[len(inputs) - len(program.graph_signature.user_inputs) :]
        values = {at: node.meta["val"] for at, node in enumerate(inputs)}
        kinds = torch.Tensor | torch.SymInt
        free = {at: x for at, x in values.items() if isinstance(x, kinds) and has_free_symbols(x)}
        if not free:
            return cls()
        first = next(iter(free.values()))
        sizes = (first.fake_mode if isinstance(first, torch.Tensor) else first.node).shape_env
        code = sizes.produce_guards_expression([*free.values()], ignore_static=False)
        return cls(code or "True", [*free], [inputs[at].name for at in free])

    def holds_for(self, arguments: Sequence[Any]) -> bool:
        """Return whether the export suits these tensors and numbers."""
        return self._holds([arguments[at] for at in self.places])

    def holds_for_shapes(self, shapes: Mapping[str, Shape]) -> bool:
        """Return whether the export suits dense inputs of these shapes."""
        return self._holds([torch.empty(shapes[name], device="meta") for name in self.names])

    def _holds(self, values: Sequence[Any]) -> bool:
        def without_offset(x: Any) -> Any:
            is_tensor = isinstance(x, torch.Tensor)
            return torch.empty_strided(x.shape, x.stride(), device="meta") if is_tensor else x

        names = {f"t{number}": without_offset(value) for number, value in enumerate(values)}
        return bool(eval(_compiled(self.code), SYMPY_INTERP, {"L": names}))


@functools.lru_cache
def _compiled(code: str) -> Any:
    return compile(code, "<sizes>", "eval")


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the warnings and log messages of PyTorch's exporters in the block."""
    loggers = [logging.getLogger(name) for name in NOISY]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def to_onnx(program: Any) -> Any:
    """Return the ONNXProgram of an ExportedProgram that has been `mended`."""
    # The optimiser is slow, and takes constants that are nearly 0 or 1 for exactly that.
    options = {"opset_version": OPSET, "optimize": False, "verbose": False}
    return torch.onnx.export(program, dynamo=True, **options)


def cause_of(error: BaseException) -> str:
    """Return the first line of the error at the root of an exporter's."""
    return cause_of(error.__cause__) if error.__cause__ else str(error).strip().partition("\n")[0]


def export_module(module: Any, example: Any, free_axes: object) -> tuple[Any, SizeCondition]:
    """Export a module to a ModelProto, with the condition on its sizes. It is left unchanged."""
    if not isinstance(module, torch.nn.Module):
        raise ValidationError(f"module is a {type(module).__name__}; expected a torch.nn.Module.")
    place = next(itertools.chain(module.parameters(), module.buffers()), torch.empty(0)).device
    examples = example if isinstance(example, tuple) else [example]
    arguments = tuple(_as_argument(each, place) for each in examples)
    modes = {each: each.training for each in module.modules()}
    # Each exporter takes modules that the other cannot. The newer needs onnxscript.
    exporters: list[Callable[..., tuple[Any, SizeCondition]]] = [
        *([_with_dynamo] if importlib.util.find_spec("onnxscript") else []),
        _by_tracing,
    ]
    if free_axes is not False:
        if _with_dynamo not in exporters:
            raise Error(f"free_axes needs onnxscript. {installing('torch')}")
        exporters = [functools.partial(_with_dynamo, free=_free_sizes(arguments, free_axes))]
    errors = []
    try:
        module.eval()
        for export in exporters:
            try:
                with quietly(), redirect_stderr(io.StringIO()):
                    return export(module, arguments)
            except Exception as error:  # The module's own code may raise anything.
                errors.append(error)
    finally:
        for each, is_training in modes.items():
            each.training = is_training
    raise ValidationError(f"PyTorch could not export it: {cause_of(errors[-1])}") from errors[0]


def _as_argument(given: Any, place: Any) -> Any:
    if isinstance(given, np.ndarray | Tensor):
        array = np.asarray(given)
        given = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), "C"))
    # A copy, since the exporters make one input of a tensor that is given twice.
    return given.to(place, copy=True).contiguous() if isinstance(given, torch.Tensor) else given


def _free_sizes(arguments: tuple[Any, ...], axes: Any) -> Any:
    """Return the ShapesCollection that frees these axes, or with True all that can be."""
    if not (
        axes is True or (isinstance(axes, list | tuple | range) and all(map(is_integer, axes)))
    ):
        raise unexpected("free_axes", axes, "True, False or some axes, such as (0, 2, 3)")
    most = max((tensor.ndim for tensor in _tensors_in(arguments)), default=0)
    if axes is not True and not all(-most <= axis < most for axis in axes):
        raise unexpected("free_axes", axes, f"axes of the inputs, which have up to {most}")
    free = torch.export.ShapesCollection()
    for tensor in _tensors_in(arguments):
        own = range(tensor.ndim) if axes is True else axes
        rank = tensor.ndim
        free[tensor] = {axis % rank: torch.export.Dim.AUTO for axis in own if -rank <= axis < rank}
    return free


def _with_dynamo(
    module: Any, arguments: tuple[Any, ...], free: Any = None
) -> tuple[Any, SizeCondition]:
    from onnxscript import optimizer

    # ONNX's exporter would forget the branches. The setting lets a size of 1 be free.
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        sizes = None if free is None else free.dynamic_shapes(module, arguments)
        whole = mended(torch.export.export(module, arguments, dynamic_shapes=sizes, strict=False))
    for node in filter(is_mistranslated, whole.graph.nodes):
        raise ValidationError(f"it would change the meaning of {node.target}.")
    program = to_onnx(whole)
    optimizer.fold_constants(program.model)
    captured = program.exported_program
    leaves = [
        spec.arg.name or None for spec in captured.graph_signature.output_specs if not spec.target
    ]
    results = tree_unflatten(leaves, captured.call_spec.out_spec)
    model = _with_names_of(results, program.model_proto)
    if free is not None:
        _declare_fixed_sizes(model, captured)
    return model, SizeCondition.of(captured)


def _declare_fixed_sizes(model: Any, program: Any) -> None:
    """Replace an input's symbolic size by its number, where the module takes no other."""
    traced = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    for given in model.graph.input:
        dims = given.type.tensor_type.shape.dim
        for dim, size in zip(dims, traced[given.name].shape, strict=True):
            if not has_free_symbols(size):
                dim.dim_value = int(size)


def _by_tracing(module: Any, arguments: tuple[Any, ...]) -> tuple[Any, SizeCondition]:
    with torch.no_grad(), _FollowingData(arguments):
        results = module(*arguments)
    torch.onnx.export(module, arguments, file := io.BytesIO(), dynamo=False, opset_version=OPSET)
    return _with_names_of(results, onnx.load_from_string(file.getvalue())), SizeCondition()


def _with_names_of(results: Any, model: Any) -> Any:
    """Name a model's outputs by their keys, such as "masks.0", if the results hold a dict."""
    paths = [path for path, leaf in tree_leaves_with_path(results) if leaf is not None]
    has_dict = any(not hasattr(key, "idx") for path in paths for key in path)
    if not has_dict or len(paths) != len(model.graph.output):
        return model
    # The prefix frees the keys, which may be the names of other values.
    graph = onnx.compose.add_prefix_graph(
        model.graph, "/", rename_nodes=False, rename_inputs=False, inplace=True
    )
    taken = {each.name for each in graph.input}
    for output, path in zip(graph.output, paths, strict=True):
        name = ".".join(str(getattr(key, "key", key)).strip("[].") for key in path)
        while name in taken:
            name += "_"
        taken.add(name)
        graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
        output.name = name
    return model


class _FollowingData(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A torch function mode that refuses a module whose Python code reads its inputs' values.

    A trace of such a module would keep whatever the example gave.
    """

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self._data = WeakTensorKeyDictionary(dict.fromkeys(_tensors_in(arguments)))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.__name__.startswith("avg_pool") and (kwargs or {}).get(
            "divisor_override", any(args[6:])
        ):
            raise ValidationError("it would ignore divisor_override.")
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
