"""A network from an ONNX file."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wgpu_backend.errors import Error, ValidationError

from ..core.checks import Status, flag, one_of, speaking_for
from ..core.device import Device, check_device, default_device
from ..layers.checks import FLOATS
from .specs import Spec, check_inputs, listed

if TYPE_CHECKING:
    from .runner import Runner
    from .sliding import Slider
    from .tracing import Tracer


class Model:
    """A convolutional network that runs on the device from end to end. Make one with `load`."""

    _runner: Runner
    _slider: Slider | None

    def __init__(self, *args: NoReturn, **kwargs: NoReturn) -> None:
        raise TypeError("Make a Model with Model.load(path).")

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        device: Device | None = None,
        precision: str = "float32",
        fast_math: bool = False,
    ) -> Model:
        """Read an ONNX file, and any external weights beside it.

        Args:
            precision: Of the floats on the device: "float32" or "float16". Inputs and outputs keep
                the types that the file gives them.
            fast_math: As in `ConvInfo`.

        Raises:
            ValidationError: With the message that `validate` gives.
        """
        with speaking_for("Model"):
            device, precision = check_device(device), one_of("precision", precision, FLOATS)
            tracer = _checked_tracer(path, precision, flag("fast_math", fast_math))
        return cls._of(tracer, device or default_device())

    @staticmethod
    def validate(path: str | PathLike[str]) -> Status:
        """Say whether `load` would accept the file, listing every node that is not supported."""
        try:
            with speaking_for("Model"):
                _checked_tracer(path, "float32", fast_math=False)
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
        inputs: Mapping[str, ArrayLike],
        *,
        window: int | Sequence[int] | None = None,
        overlap: float = 0.25,
        progress: bool = False,
    ) -> dict[str, NDArray[Any]]:
        """Return the outputs by name, in the graph's order. New shapes are planned at first use.

        Args:
            window: Run on windows of this spatial size, and blend them with Gaussian weights.
            overlap: The share of a window that its neighbour covers too.
            progress: Show a bar of layers, or of windows.
        """
        with speaking_for("Model"):
            arrays, progress = check_inputs(inputs, self.inputs), flag("progress", progress)
            if window is None:
                self._keep_memory_of(self._runner)
                return self._runner.run(arrays, progress)
            from .sliding import Slider

            slider = self._slider = self._slider or Slider(self._runner)
            self._keep_memory_of(slider.runner)
            return slider.run(arrays, window, overlap, progress)

    def __call__(
        self,
        src: ArrayLike,
        *,
        window: int | Sequence[int] | None = None,
        overlap: float = 0.25,
        progress: bool = False,
    ) -> NDArray[Any]:
        """`run`, for a model with one input and one output."""
        if len(self.inputs) != 1 or len(self.outputs) != 1:
            raise ValidationError(
                f"Model: the inputs are {listed(self.inputs)} and the outputs "
                f"{listed(self.outputs)}, so call run() with a dict."
            )
        inputs = {self.inputs[0].name: src}
        (result,) = self.run(inputs, window=window, overlap=overlap, progress=progress).values()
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
        model._runner, model._slider = Runner(tracer, device), None
        return model

    def _giving(self, names: Sequence[str], *, as_labels: bool) -> Model:
        """The model with only these outputs, in this order, and perhaps an ArgMax after scores."""
        from .tracing import Tracer

        tracer, specs = self._runner.tracer, {spec.name: spec for spec in self.outputs}
        graph = tracer.graph.giving(specs[name] for name in names)
        scores = [name for name in names if as_labels and specs[name].dtype.kind == "f"]
        changed = Tracer(graph.with_argmax(scores), tracer.precision, tracer.fast_math)
        return self._of(changed, self.device)

    def _blank_outputs(self, inputs: Mapping[str, Any], window: object) -> list[NDArray[Any]]:
        """Zeros like what `run` would return, which take no memory."""
        from .sliding import blended_shapes

        with speaking_for("Model"):
            runner, arrays = self._runner, check_inputs(inputs, self.inputs)
            shapes = (
                blended_shapes(runner, arrays, window) if window else runner.output_shapes(arrays)
            )
        return [np.broadcast_to(spec.dtype.type(0), shapes[spec.name]) for spec in self.outputs]

    def _keep_memory_of(self, runner: Runner) -> None:
        for other in (self._runner, self._slider.runner if self._slider else runner):
            if other is not runner:
                other.release()


def _checked_tracer(path: object, precision: str, fast_math: bool) -> Tracer:
    if not isinstance(path, str | PathLike):
        raise ValidationError(f"path is a {type(path).__name__}; expected that of an ONNX file.")
    require_extra("onnx")
    from .reader import read_graph
    from .tracing import Tracer

    tracer = Tracer(read_graph(Path(path)), precision, fast_math)
    tracer.check()
    return tracer


def require_extra(*modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise Error(f"Models need {module}. Install wgpu-ops with its extra: wgpu-ops[onnx].")
