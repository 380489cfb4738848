"""`Model`, the public interface to a network from an ONNX file."""

from __future__ import annotations

import dataclasses
import importlib.util
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NoReturn

from wgpu_backend.errors import Error, ValidationError

from ..core.checks import Status, error_prefix, flag
from ..core.device import Device, check_device, default_device, opening_default_device
from ..core.vocabulary import installing
from ..host.progress import Progress, cancellable, check_progress
from ..host.sources import Data
from .options import DEFAULT_MAX_FOLDED_GIB, LoadOptions, RunOptions
from .specs import Spec, check_inputs, check_outs, listed

if TYPE_CHECKING:
    from .nodes import OnnxGraph
    from .runner import Runner
    from .tracing import Tracer


class Model:
    """An ONNX network that runs on the GPU from end to end.

    Create one with `load` or `from_torch`. Call it on an array, or use `run` if it has several
    inputs or outputs. A Model cannot be pickled, so load it in each process.

    Example:
        >>> import onnx.parser
        >>> proto = onnx.parser.parse_model('''
        ...     <ir_version: 9, opset_import: ["" : 18]>
        ...     net (float[n] x) => (float[n] y) { y = Relu(x) }
        ... ''')
        >>> model = ops.Model.load(proto)
        >>> x = np.array([-1, 2], np.float32)
        >>> model(x).tolist()
        [0.0, 2.0]
        >>> model.run({"x": x})["y"].tolist()
        [0.0, 2.0]
    """

    _runner: Runner

    def __init__(self, *args: NoReturn, **kwargs: NoReturn) -> None:
        raise TypeError("Make a Model with Model.load(path).")

    @classmethod
    def load(
        cls,
        path: Any,
        device: Device | None = None,
        precision: str | None = None,
        fast_math: bool = False,
        *,
        max_folded_gib: float = DEFAULT_MAX_FOLDED_GIB,
    ) -> Model:
        """Load an ONNX model.

        External weights must lie in the file's folder, or be links into the same cache, as Hugging
        Face's are. With `precision="float16"`, values between the layers must lie between 6e-8 and
        65,504, or they are lost. The model's own Casts to float32 are then kept, up to the next
        convolution or product with weights.

        Args:
            path: The path of an ONNX file, with any external weights beside it. The file's bytes or
                a ModelProto are accepted too.
            device: The device to run on. By default `default_device()`.
            precision: The type of the floats on the device: "float32" or "float16". Inputs and
                outputs keep the types that the file gives them. None is float32 too, but refuses a
                model that computes in float64.
            fast_math: Permit Winograd's faster, less accurate convolutions, as in `ConvInfo`.
            max_folded_gib: The memory, in GiB, that constants computed on the host may take, in
                addition to four times the size of the weights.

        Returns:
            The model, which compiles on its first run.

        Raises:
            ValidationError: If an argument is invalid, or the model is unreadable or unsupported.
                The message is the one that `validate` gives.
            Error: If the `onnx` package is not installed.
        """
        with error_prefix("Model"):
            device = check_device(device)
            options = LoadOptions(precision, fast_math, max_folded_gib)
            with nullcontext() if device else opening_default_device(precision):
                tracer = checked_tracer(path, options)
        return cls._of(tracer, device or default_device())

    @classmethod
    def from_torch(
        cls,
        module: Any,
        example: Any,
        *args: Any,
        free_axes: bool | Sequence[int] = False,
        **options: Any,
    ) -> Model:
        """Export a PyTorch module to ONNX in memory, in evaluation mode, and load it.

        This tries the dynamo exporter if `onnxscript` is installed, and then TorchScript's. If the
        module returns a dict or named tuple, its keys name the outputs, joined by dots if nested.

        Args:
            module: A `torch.nn.Module`. It is left unchanged.
            example: An array or a torch tensor, or a tuple of the module's arguments. The model
                takes inputs of these types and, except along `free_axes`, of these shapes.
            *args: The positional arguments of `load` that follow `path`.
            free_axes: The axes of the inputs that may have other sizes, or True for all. An axis
                that the module fixes, such as the channels, stays fixed. A size for which its code
                would take another branch is refused. This needs `onnxscript`.
            **options: The keyword arguments of `load`.

        Returns:
            The model, which compiles on its first run.

        Raises:
            ValidationError: If PyTorch cannot export the module, its Python code branches on its
                data, or `load` refuses the export.
            Error: If the `onnx` package is not installed.
        """
        _require_onnx()
        from .pytorch import export_module

        with error_prefix("Model"):
            proto, condition = export_module(module, example, free_axes)
        model = cls.load(proto, *args, **options)
        if not condition.places:
            return model
        graph = dataclasses.replace(model._runner.graph, suits=condition.holds_for_shapes)
        return model._with_graph(graph)

    @staticmethod
    def validate(
        path: Any, *, precision: str | None = None, max_folded_gib: float = DEFAULT_MAX_FOLDED_GIB
    ) -> Status:
        """Check whether `load` would accept a model, without using a device.

        Whatever depends on a symbolic size is checked only by `run`.

        Args:
            path: The path of an ONNX file, its bytes, or a ModelProto.
            precision: The type of the floats on the device, as in `load`.
            max_folded_gib: The limit on constants computed on the host, as in `load`.

        Returns:
            A Status that is true if the model is accepted. Otherwise its message gives the reason,
            with a line for each kind of unsupported node.

        Raises:
            Error: If the `onnx` package is not installed.
        """
        try:
            with error_prefix("Model"):
                checked_tracer(path, LoadOptions(precision, max_folded_gib=max_folded_gib))
        except ValidationError as error:
            return Status(str(error))
        return Status()

    @property
    def inputs(self) -> tuple[Spec, ...]:
        """The name, shape and type of each input, as a `Spec`."""
        return self._runner.graph.inputs

    @property
    def outputs(self) -> tuple[Spec, ...]:
        """The name, shape and type of each output, as a `Spec`."""
        return self._runner.graph.outputs

    @property
    def device(self) -> Device:
        """The device that the model runs on."""
        return self._runner.device

    @cancellable
    def run(
        self,
        inputs: Mapping[str, Data],
        *,
        window: int | Sequence[int] | None = None,
        overlap: float = 0.25,
        progress: Progress = False,
        argmax: bool = False,
        mirror: int | Sequence[int] | None = None,
        memory_budget: int | None = None,
        out: Mapping[str, Any] | None = None,
        on_device: bool = False,
        lazy: bool = False,
    ) -> dict[str, Any]:
        """Run the model on named inputs, whole or in sliding windows.

        The first run with new input shapes plans and compiles the model.

        The model keeps its last four plans, which share their weights where they can, and the
        memory between the layers of the last.

        For windows, inputs are (N, C, ...) with one to three spatial axes. An input with fewer than
        three axes in all goes whole to every window, and a scan that is smaller than the window is
        padded with zeros on both sides. If the model ends in an ArgMax over the channels, the
        scores before it are blended, and the labels keep its axes. A window's output may have
        another size:

        - If it is a multiple or a fraction of the window, the result has the size that it would
          have without windows. For a model of fixed size, that is the scan's multiple or fraction,
          rounded down. Windows start only where the output falls on whole elements, and the scan's
          edge is repeated if the last one overhangs.
        - If it is smaller by a margin, as after unpadded convolutions, the result is smaller by
          that margin, and `overlap` is that of the outputs.

        The two are told apart by the shapes for a larger window or, if the model takes no other, by
        its strides. An output without the spatial axes is refused.

        The network, the open part of the scan and a few tiles of up to 128 MiB come on top of
        `memory_budget`. Past the budget, or if the device runs out of memory first, the scan is
        done in parts of at least half a window, and the windows across their borders run again. The
        host queues only a bounded amount of work, so a long job returns near its end even with
        `on_device`.

        With `lazy`, a chunk of the result is a multiple of the input's and at least three windows
        wide, because the windows across its borders also run for its neighbours. Larger chunks
        waste less. The budget is for each chunk, and each output is computed separately.

        Args:
            inputs: The inputs by name, in the file's types and axes. Each is an array, a Tensor, or
                a memmap, Zarr, HDF5 or Dask array, which windows read in slabs. An initializer that
                the file lists among its inputs may be replaced too.
            window: Run on windows of this spatial size, and blend them with Gaussian weights.
            overlap: The fraction of a window that its neighbour covers too.
            progress: True for a bar on stderr, or a function of (done, total), which may raise.
            argmax: Turn scores, (N, C, ...), into labels, (N, ...), of the smallest unsigned type.
            mirror: Average over all flips of these spatial axes, which are counted from 0.
            memory_budget: The bytes of device memory for the sums that blend the windows: by
                default 4 GiB on a discrete GPU that has room, and 1 GiB on other kinds. With less
                than it needs, a scan takes longer and gives the same result.
            out: Arrays, memmaps, Zarr arrays, HDF5 datasets or Tensors to fill, by output name.
            on_device: Return Tensors, without waiting for them.
            lazy: Return Dask arrays, which compute on the workers' own devices. It cannot be
                combined with `out`, `on_device` or `progress`.

        Returns:
            The outputs by name, in the graph's order. Each is its entry in `out`, or else a new
            array, Tensor or Dask array.

        Raises:
            ValidationError: If an input or option is invalid. Also if labels would come from NaN
                scores, an index is out of range, or an int64 overflows; with `on_device` or `lazy`,
                these three are raised when the result is read.
            OutOfMemoryError: If the device has too little memory for the input or the window.
            Error: If `lazy` is set and Dask is not installed.
        """
        is_plain = window is None and mirror is None and memory_budget is None and out is None
        is_plain = is_plain and progress is argmax is lazy is False and on_device is True
        if is_plain and (results := self._runner.run_again(inputs)) is not None:
            return results
        with error_prefix("Model"):
            progress = check_progress(progress)
            options = RunOptions(
                window, overlap, mirror, argmax, memory_budget, on_device, progress
            )
            runner = (
                self._runner.with_inputs(inputs) if isinstance(inputs, Mapping) else self._runner
            )
            sources = check_inputs(inputs, runner.graph.inputs, self.device)
            outs = check_outs(out, self.outputs)
            if not flag("lazy", lazy):
                return runner.run(sources, options, outs)
            if outs or on_device or progress:
                raise ValidationError(
                    "with lazy=True nothing runs yet, so it goes with none of out=, on_device= and "
                    "progress=. Use Dask's store() and progress bars on the result."
                )
            if importlib.util.find_spec("dask") is None:
                raise Error(f"lazy=True needs Dask. {installing('dask')}")
            from .lazy import lazily

            return lazily(runner, sources, options)

    def __call__(
        self,
        src: Data,
        *,
        window: int | Sequence[int] | None = None,
        overlap: float = 0.25,
        progress: Progress = False,
        argmax: bool = False,
        mirror: int | Sequence[int] | None = None,
        memory_budget: int | None = None,
        out: Any = None,
        on_device: bool = False,
        lazy: bool = False,
    ) -> Any:
        """Run a model that has one input and one output.

        Args:
            src: The input: an array, a Tensor, or a memmap, Zarr, HDF5 or Dask array.
            window: Run on windows of this spatial size, and blend them with Gaussian weights.
            overlap: The fraction of a window that its neighbour covers too.
            progress: True for a bar on stderr, or a function of (done, total), which may raise.
            argmax: Turn scores, (N, C, ...), into labels, (N, ...), of the smallest unsigned type.
            mirror: Average over all flips of these spatial axes, which are counted from 0.
            memory_budget: The bytes of device memory for blending the windows, as in `run`.
            out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
            on_device: Return a Tensor, without waiting for it.
            lazy: Return a Dask array, which computes on the workers' own devices.

        Returns:
            `out`, or else a new array, Tensor or Dask array.

        Raises:
            ValidationError: If the model does not have exactly one input and one output. The errors
                of `run` apply too.
        """
        if len(self.inputs) != 1 or len(self.outputs) != 1:
            raise ValidationError(
                f"Model: the inputs are {listed(self.inputs)} and the outputs "
                f"{listed(self.outputs)}, so call run() with a dict."
            )
        (result,) = self.run(
            {self.inputs[0].name: src},
            window=window,
            overlap=overlap,
            progress=progress,
            argmax=argmax,
            mirror=mirror,
            memory_budget=memory_budget,
            out=None if out is None else {self.outputs[0].name: out},
            on_device=on_device,
            lazy=lazy,
        ).values()
        return result

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Model lives on its device. Load its file in each process.")

    def __repr__(self) -> str:
        return (
            f"<Model {listed(self.inputs)} -> {listed(self.outputs)} on {self.device.adapter.name}>"
        )

    @classmethod
    def _of(cls, tracer: Tracer, device: Device) -> Model:
        from .runner import Runner

        model = object.__new__(cls)
        model._runner = Runner(tracer, device)
        return model

    def _with_outputs(self, names: Sequence[str]) -> Model:
        """Return the model with only these outputs, in this order."""
        specs = {spec.name: spec for spec in self.outputs}
        return self._with_graph(self._runner.graph.with_outputs(specs[name] for name in names))

    def _with_graph(self, graph: OnnxGraph) -> Model:
        from .tracing import Tracer

        return self._of(Tracer(graph, self._runner.tracer.options), self.device)


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise Error(f"Models need onnx. {installing('onnx')}")


def checked_tracer(path: object, given: LoadOptions) -> Tracer:
    """Read a model and check that it can run, without a device."""
    options = given.checked()
    _require_onnx()
    from .reader import read_graph
    from .tracing import Tracer

    tracer = Tracer(read_graph(path, options.max_folded_gib), options)
    tracer.check()
    return tracer
