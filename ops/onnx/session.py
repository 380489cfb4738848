"""The part of ONNX Runtime's `InferenceSession` that applications use."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

from wgpu_backend.cache import Cache
from wgpu_backend.errors import ValidationError

from ..core.device import Device
from ..graph.plans import MAX_PLANS
from .model import Model
from .options import DEFAULT_MAX_FOLDED_GIB
from .specs import Metadata, Spec, listed

PROVIDER = "WgpuOpsExecutionProvider"
TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}


class NodeArg(NamedTuple):
    """An input or output, as ONNX Runtime describes it, with a `type` such as "tensor(float)"."""

    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def of(cls, spec: Spec) -> "NodeArg":
        """Convert a Spec to ONNX Runtime's form."""
        name = TYPE_NAMES.get(spec.dtype.name, spec.dtype.name)
        return cls(spec.name, f"tensor({name})", [*(spec.shape or ())])


class InferenceSession:
    """A replacement for `onnxruntime.InferenceSession` that runs the model on the GPU.

    Args:
        path_or_bytes: The path of an ONNX file, or its contents.
        sess_options: Ignored.
        providers: Ignored.
        provider_options: Ignored.
        device: The device to run on. By default `default_device()`.
        precision: The type of the floats on the device, as in `Model.load`.
        fast_math: Permit Winograd's faster, less accurate convolutions, as in `ConvInfo`.
        max_folded_gib: The limit on constants computed on the host, as in `Model.load`.
        **ignored: Any other keywords of ONNX Runtime's class.

    Raises:
        ValidationError: If an argument is invalid, or the model is unreadable or unsupported.
        Error: If the `onnx` package is not installed.

    Example:
        >>> import onnx.parser
        >>> proto = onnx.parser.parse_model('''
        ...     <ir_version: 9, opset_import: ["" : 18]>
        ...     net (float[n] x) => (float[n] y) { y = Relu(x) }
        ... ''')
        >>> session = ops.InferenceSession(proto.SerializeToString())
        >>> (y,) = session.run(None, {"x": np.array([-1, 2], np.float32)})
        >>> y.tolist()
        [0.0, 2.0]
    """

    def __init__(
        self,
        path_or_bytes: str | PathLike[str] | bytes,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        device: Device | None = None,
        precision: str | None = None,
        fast_math: bool = False,
        max_folded_gib: float = DEFAULT_MAX_FOLDED_GIB,
        **ignored: object,
    ) -> None:
        self._model = Model.load(
            path_or_bytes, device, precision, fast_math, max_folded_gib=max_folded_gib
        )
        self._parts: Cache[frozenset[str], Model] = Cache(MAX_PLANS)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """Run the model, computing only the requested outputs.

        Args:
            output_names: The names of the outputs to compute, or None for all of them.
            input_feed: The input arrays by name.
            run_options: Ignored.

        Returns:
            A list of arrays, in the order of `output_names` or else of the model's outputs.

        Raises:
            ValidationError: If an output name is unknown. The errors of `Model.run` apply too.
        """
        model, known = self._model, [spec.name for spec in self._model.outputs]
        names = [*(output_names or known)]
        if isinstance(output_names, str) or not {*names} <= {*known}:
            raise ValidationError(
                f"InferenceSession: output_names is {output_names!r}; expected None, or a list "
                f"with some of {listed(model.outputs)}."
            )
        if (wanted := frozenset(names)) != {*known}:
            with model.device._manager.lock:
                model = self._parts.get(wanted, lambda: self._model._with_outputs(sorted(wanted)))
        results = model.run(input_feed)
        return [results[name] for name in names]

    def get_inputs(self) -> list[NodeArg]:
        """Return the `name`, `type` and `shape` of each input."""
        return [*map(NodeArg.of, self._model.inputs)]

    def get_outputs(self) -> list[NodeArg]:
        """Return the `name`, `type` and `shape` of each output."""
        return [*map(NodeArg.of, self._model.outputs)]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return the inputs that have a default value, which `run` may replace."""
        return [*map(NodeArg.of, self._model._runner.graph.defaults)]

    def get_providers(self) -> list[str]:
        """Return the only execution provider: `["WgpuOpsExecutionProvider"]`."""
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Return the options of the only execution provider, which are empty."""
        return {PROVIDER: {}}

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """Do nothing, since the model always runs on the session's device.

        Args:
            providers: Ignored.
            provider_options: Ignored.
        """

    def disable_fallback(self) -> None:
        """Do nothing, since there is no other provider to fall back on."""

    def enable_fallback(self) -> None:
        """Do nothing, since there is no other provider to fall back on."""

    def get_modelmeta(self) -> Metadata:
        """Return the file's metadata, such as `producer_name` and `custom_metadata_map`."""
        return self._model._runner.graph.metadata
