"""Describes adapters, and chooses the adapter and features with which to open a device."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Literal, NamedTuple

import numpy as np

from .errors import DeviceError, ValidationError

Kind = Literal["discrete", "integrated", "unknown", "software"]
KINDS_BEST_FIRST: tuple[Kind, ...] = ("discrete", "integrated", "unknown", "software")

# An allow-list, because wgpu advertises experimental features that it then refuses to enable.
OPTIONAL_FEATURES = frozenset(
    {"shader-f16", "shader-float32-atomic", "subgroup", "subgroup-matrix", "timestamp-query"}
)

AMD, NVIDIA = 0x1002, 0x10DE
FIRST_RDNA = 0x7310
ADAPTER_VARIABLE = "WGPU_OPS_ADAPTER"

_INSTALL_ADVICE = {
    "darwin": "wgpu needs Metal, which some virtual machines lack.",
    "win32": "Install your GPU's driver, with DirectX 12 or Vulkan.",
}
_LINUX_ADVICE = (
    "Install your GPU's Vulkan driver and the Vulkan loader. On Debian and Ubuntu, "
    "`sudo apt-get install mesa-vulkan-drivers libvulkan1` covers AMD and Intel GPUs "
    "and adds lavapipe, which needs no GPU."
)


class MatrixShape(NamedTuple):
    """The shape of the matrix product that a GPU's matrix units compute in one step.

    A subgroup of `threads` threads multiplies a [rows][depth] matrix by a [depth][columns] one.
    The sums are float32.

    Attributes:
        operands: The type of the two matrices: "f16" or "f32".
        is_pinned: Whether a shader must ask for subgroups of `threads`, since their size varies.
        is_emulated: Whether plain WGSL stands in for the units, so that any adapter can test them.
    """

    rows: int
    columns: int
    depth: int
    threads: int
    operands: Literal["f16", "f32"] = "f16"
    is_pinned: bool = False
    is_emulated: bool = False

    @property
    def per_word(self) -> int:
        """The number of operands in 32 bits."""
        return 2 if self.operands == "f16" else 1

    @property
    def per_vector(self) -> int:
        """The number of operands in a vector of four words."""
        return 4 * self.per_word

    def takes(self, dtype: np.dtype[np.generic]) -> bool:
        """Return whether the units can multiply floats of this type without rounding them."""
        return dtype == "float16" or (dtype == "float32" and self.operands == "f32")


@dataclass(frozen=True)
class Adapter:
    """A GPU, or a software stand-in for one, as seen through one graphics interface.

    `adapters()` lists them, and `Device` opens one.

    Attributes:
        name: The name that the driver gives it.
        kind: "discrete", "integrated", "software" or "unknown".
        backend: The graphics interface, such as "Vulkan" or "Metal".
        driver: The driver's description of itself.
        features: The optional features that it has and wgpu-ops may use.
        limits: Its limits, by wgpu's names, such as "max-buffer-size".
        runtime: The implementation of WebGPU that found it: "wgpu", "dawn" or "browser".
    """

    name: str
    kind: Kind
    backend: str
    driver: str
    features: frozenset[str] = field(repr=False)
    limits: Mapping[str, int] = field(repr=False, compare=False)
    runtime: str = "wgpu"
    _matrix_shape: MatrixShape | None = field(default=None, repr=False)
    # The PCI vendor ID and device ID.
    _vendor: int = field(default=0, repr=False, compare=False)
    _chip: int = field(default=0, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}, {self.backend})"

    @property
    def _converts_to_nearest(self) -> bool:
        """Whether the driver is known to round to the nearest float16. WGSL allows truncation."""
        return (self._vendor, self.backend) == (NVIDIA, "Vulkan")

    @property
    def _has_few_registers(self) -> bool:
        """Whether this may be a pre-RDNA Radeon, where all waves of a SIMD share 256 registers."""
        may_be_old = self.kind == "integrated" or 0 < self._chip < FIRST_RDNA
        return self._vendor == AMD and may_be_old and self._matrix_shape is None


def are_alike(one: Adapter, other: Adapter) -> bool:
    """Return whether two adapters, perhaps of two runtimes, are the same model on one interface."""
    return (one.name, one.backend) == (other.name, other.backend)


def rank(adapter: Adapter) -> tuple[bool, bool, int]:
    """Return a sort key that puts real GPUs first, and among those OpenGL last.

    OpenGL is thus used only where no modern interface reaches a GPU.
    """
    place = KINDS_BEST_FIRST.index(adapter.kind)
    return adapter.kind == "software", adapter.backend == "OpenGL", place


def choose_adapter(adapters: Sequence[Adapter], wanted: object, runtime: str) -> int | None:
    """Return the index of the adapter `wanted`, given as an index, part of a name or an Adapter.

    If `wanted` is None, `WGPU_OPS_ADAPTER` is used. If that is unset too, the result is None.
    """
    if not adapters:
        advice = _INSTALL_ADVICE.get(sys.platform, _LINUX_ADVICE)
        if runtime == "dawn":
            advice += " Dawn needs a newer lavapipe than Debian 12 has: try the runtime 'wgpu'."
        raise DeviceError(f"No GPU or software adapter was found. {advice}")
    origin = ""
    if wanted is None:
        if not (named := os.environ.get(ADAPTER_VARIABLE, "").strip()):
            return None
        # A longer number is part of a name, such as 4090.
        wanted = int(named) if named.isdecimal() and len(named) <= 2 else named
        origin = f" (from --adapter or {ADAPTER_VARIABLE})"
    if isinstance(wanted, str):
        matches = [wanted.casefold() in str(adapter).casefold() for adapter in adapters]
    elif isinstance(wanted, Adapter):
        matches = [wanted == adapter for adapter in adapters]
    elif isinstance(wanted, Integral) and not isinstance(wanted, bool):
        matches = [int(wanted) == index for index in range(len(adapters))]
    else:
        raise ValidationError(
            f"Device: adapter is {wanted!r}; expected an index into adapters() or part of a name."
        )
    if not any(matches):
        listing = "; ".join(f"{index}: {adapter}" for index, adapter in enumerate(adapters))
        raise DeviceError(f"No adapter matches {wanted!r}{origin}. The adapters are {listing}.")
    return matches.index(True)


def choose_features(adapter: Adapter, wanted: Iterable[str] | None) -> frozenset[str]:
    """Return the features to enable: those in `wanted`, or every allowed one for None."""
    if wanted is None:
        return adapter.features
    is_collection = np.iterable(wanted) and not isinstance(wanted, str)
    features = frozenset(map(str, wanted)) if is_collection else None
    if features is None or not features <= OPTIONAL_FEATURES:
        raise ValidationError(
            f"Device: features is {wanted!r}; expected a list drawn from "
            f"{sorted(OPTIONAL_FEATURES)}."
        )
    if missing := features - adapter.features:
        raise DeviceError(f"{adapter} lacks the features {sorted(missing)}.")
    return features
