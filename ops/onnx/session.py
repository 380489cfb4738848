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
    """An input or output, as ONNX Runtime describes it. Its `type` is such as "tensor(float)"."""

    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def of(cls, spec: Spec) -> "NodeArg":
        name = TYPE_NAMES.get(spec.dtype.name, spec.dtype.name)
        return cls(spec.name, f"tensor({name})", [*(spec.shape or ())])


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`, and runs the model on the GPU.

    Args:
        path_or_bytes: An ONNX file, or its contents.
        sess_options, providers, provider_options: Ignored, as are other keywords of that class.
        device, precision, fast_math, max_folded_gib: As in `Model.load`.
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
        """Return those outputs as arrays, or all for None. No others are computed."""
        model, known = self._model, [spec.name for spec in self._model.outputs]
        names = [*(output_names or known)]
        if isinstance(output_names, str) or not {*names} <= {*known}:
            raise ValidationError(
                f"InferenceSession: output_names is {output_names!r}; expected None, or a list "
                f"with some of {listed(model.outputs)}."
            )
        if (wanted := frozenset(names)) != {*known}:
            with model.device._manager.lock:
                model = self._parts.get(wanted, lambda: self._model._giving(sorted(wanted)))
        results = model.run(input_feed)
        return [results[name] for name in names]

    def get_inputs(self) -> list[NodeArg]:
        return [*map(NodeArg.of, self._model.inputs)]

    def get_outputs(self) -> list[NodeArg]:
        return [*map(NodeArg.of, self._model.outputs)]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return the inputs that have a default value, which `run` may replace."""
        return [*map(NodeArg.of, self._model._runner.graph.defaults)]

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """Do nothing, since the model always runs on the session's device."""

    def disable_fallback(self) -> None:
        """Do nothing, since there is no other provider to fall back on."""

    def enable_fallback(self) -> None:
        """Do nothing, since there is no other provider to fall back on."""

    def get_modelmeta(self) -> Metadata:
        return self._model._runner.graph.metadata
