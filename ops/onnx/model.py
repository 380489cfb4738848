"""A network from an ONNX file."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NoReturn

from wgpu_backend.errors import Error, ValidationError

from ..core.checks import Status, error_prefix, flag
from ..core.device import Device, check_device, default_device, opening_default_device
from ..host.progress import Progress, check_progress
from ..host.sources import Data
from .options import DEFAULT_MAX_FOLDED_GIB, LoadOptions, RunOptions
from .specs import Spec, check_inputs, check_outs, listed

if TYPE_CHECKING:
    from .runner import Runner
    from .tracing import Tracer


class Model:
    """A network that runs on the device from end to end. Make one with `load`."""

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
        """Read an ONNX model.

        Args:
            path: Of its file, with any external weights beside it. Or its bytes, or a ModelProto.
            precision: Of the floats on the device: "float32" or "float16". Inputs and outputs keep
                the types that the file gives them. None is float32 too, but refuses a model that
                computes in float64.
            fast_math: As in `ConvInfo`.
            max_folded_gib: The most that constants may take which are computed on the host, beside
                four times the size of the weights.

        Raises:
            ValidationError: With the message that `validate` gives.
        """
        with error_prefix("Model"):
            device, options = (
                check_device(device),
                LoadOptions(precision, fast_math, max_folded_gib),
            )
            with nullcontext() if device else opening_default_device():
                tracer = _checked_tracer(path, options)
        return cls._of(tracer, device or default_device())

    @classmethod
    def from_torch(cls, module: Any, example: Any, *args: Any, **options: Any) -> Model:
        """Export a PyTorch module in memory, in its mode for inference, and load that.

        Args:
            example: An array or a torch tensor, or a tuple of the module's arguments. The model
                takes inputs of these shapes and types.
            args, options: Those of `load` after its path.
        """
        _require_onnx()
        from .pytorch import exported

        with error_prefix("Model"):
            model = exported(module, example)
        return cls.load(model, *args, **options)

    @staticmethod
    def validate(
        path: Any, *, precision: str | None = None, max_folded_gib: float = DEFAULT_MAX_FOLDED_GIB
    ) -> Status:
        """Say whether `load` would accept the model, listing all that is not supported."""
        try:
            with error_prefix("Model"):
                _checked_tracer(path, LoadOptions(precision, max_folded_gib=max_folded_gib))
        except ValidationError as error:
            return Status(str(error))
        return Status()

    @property
    def inputs(self) -> tuple[Spec, ...]:
        """Each has a `name`, a `shape` and a `dtype`. A free size is its symbol, or None."""
        return self._runner.graph.inputs

    @property
    def outputs(self) -> tuple[Spec, ...]:
        """Like `inputs`."""
        return self._runner.graph.outputs

    @property
    def device(self) -> Device:
        return self._runner.device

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
        """Return the outputs by name, in the graph's order. New shapes are planned at first use.

        Args:
            inputs: Arrays, Tensors, or what is read in slabs: memmaps, Zarr, HDF5 and Dask arrays.
                An initializer that the file lists among its inputs may be replaced too.
            window: Run on windows of this spatial size, and blend them with Gaussian weights.
            overlap: The share of a window that its neighbour covers too.
            progress: True for a bar on stderr, or a function of (done, total), which may raise.
            argmax: Turn scores, (N, C, ...), into labels, (N, ...), of the smallest unsigned type.
            mirror: Average over all flips of these spatial axes, which are counted from 0.
            memory_budget: The bytes of the device's memory that the sums of windows may take:
                by default 4 GiB on a discrete GPU, and else 1 GiB. With less than it needs, a scan
                takes longer and gives the same result.
            out: Arrays, memmaps, Zarr arrays, HDF5 datasets or Tensors to fill, by output's name.
            on_device: Return Tensors, without waiting for them.
            lazy: Return Dask arrays, which compute on the workers' own devices.

        Raises:
            ValidationError: Also if labels would come from NaN scores, an index is out of range, or
                an int64 overflows. With `on_device` or `lazy`, reading the result raises it.
        """
        with error_prefix("Model"):
            progress = check_progress(progress)
            options = RunOptions(
                window, overlap, mirror, argmax, memory_budget, on_device, progress
            )
            runner = self._runner.taking(inputs) if isinstance(inputs, Mapping) else self._runner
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
                raise Error(
                    "lazy=True needs Dask. Install wgpu-ops with its extra: wgpu-ops[dask]."
                )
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
        """`run`, for a model with one input and one output."""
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

    def _giving(self, names: Sequence[str]) -> Model:
        """Return the model with only these outputs, in this order."""
        from .tracing import Tracer

        tracer, specs = self._runner.tracer, {spec.name: spec for spec in self.outputs}
        graph = tracer.graph.giving(specs[name] for name in names)
        return self._of(Tracer(graph, tracer.options), self.device)


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise Error("Models need onnx. Install wgpu-ops with its extra: wgpu-ops[onnx].")


def _checked_tracer(path: object, given: LoadOptions) -> Tracer:
    options = given.checked()
    _require_onnx()
    from .reader import read_graph
    from .tracing import Tracer

    tracer = Tracer(read_graph(path, options.max_folded_gib), options)
    tracer.check()
    return tracer
