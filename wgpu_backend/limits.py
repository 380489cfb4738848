"""The device limits that plans must stay within.

An operator that meets a limit still runs:

- Past a binding's size, the work is cut into pieces that each bind an aligned range, with its halo.
  A pad whose piece reads more than one binding holds takes a pass for each.
- A large grid is folded over three axes, and then cut.
- With few threads or little workgroup memory, a smaller tile is chosen.
- With small uniforms, the direct kernel takes its weights in several passes.
- With few storage buffers, scatter binds fewer ranges at once, and a Model fuses shorter chains.
- A long reduction resumes over several dispatches. Only loops that grow with the data are governed
  by `max_loop_iterations`; a few others have a fixed length of up to some thousand steps. On any
  adapter a convolution sums at most 16,384 terms a pass, which keeps its rounding error small.
- Long work is cut, and submitted in parts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral

from .adapter import Adapter, Kind
from .errors import ValidationError

# Buffers and bindings are whole vectors, so that any of them can be viewed as an array of vec4.
VECTOR_BYTES = 16

# Work is counted in multiply-adds. Moving a byte takes a slow GPU about as long as four of them.
WORK_PER_BYTE = 4

# Under a second on the slowest adapter of each kind; desktop watchdogs reset a GPU after about two.
# This bounds one dispatch, and so shapes plans. `pace.py` keeps batches of dispatches shorter.
_WORK_PER_SUBMISSION: dict[Kind, int] = {
    "discrete": 2**36,
    "integrated": 2**34,
    "unknown": 2**34,
    "software": 2**31,
}


@dataclass(frozen=True)
class Limits:
    """The device limits that plans consult.

    The defaults are WebGPU's, except for the last two limits, which this library adds.
    """

    max_buffer_size: int = 2**28
    max_storage_buffer_binding_size: int = 2**27
    max_uniform_buffer_binding_size: int = 2**16
    min_storage_buffer_offset_alignment: int = 256
    max_storage_buffers_per_shader_stage: int = 8
    max_compute_workgroups_per_dimension: int = 65535
    max_compute_invocations_per_workgroup: int = 256
    max_compute_workgroup_size_x: int = 256
    max_compute_workgroup_storage_size: int = 2**14
    # Debian's lavapipe silently ends every loop once an invocation has made this many steps in all.
    max_loop_iterations: int = 65535
    max_work_per_submission: int = _WORK_PER_SUBMISSION["unknown"]

    @property
    def binding_bytes(self) -> int:
        """The size of the largest storage binding, capped so that every index fits 32 bits."""
        largest = min(self.max_storage_buffer_binding_size, self.max_buffer_size, 2**31)
        return largest - largest % VECTOR_BYTES

    @property
    def alignment(self) -> int:
        """The number of bytes that a storage binding's offset must be a multiple of."""
        return max(self.min_storage_buffer_offset_alignment, VECTOR_BYTES)

    @property
    def threads(self) -> int:
        """The largest one-dimensional workgroup whose size is a power of two."""
        largest = min(self.max_compute_invocations_per_workgroup, self.max_compute_workgroup_size_x)
        return 1 << (largest.bit_length() - 1)

    @property
    def usual_threads(self) -> int:
        """The workgroup size of most kernels other than convolutions and products."""
        return min(self.threads, 256)

    def most_threads(self, work: int) -> int:
        """Return how many threads fit a dispatch of `usual_threads`, if each does this `work`."""
        return min(self.usual_threads * self.workgroups, self.max_work_per_submission // work)

    @property
    def workgroups(self) -> int:
        """The most workgroups in one dispatch, over all three axes."""
        return min(self.max_compute_workgroups_per_dimension**3, 2**31)

    def by_name(self) -> dict[str, int]:
        """Return the limits by wgpu's hyphenated names, such as "max-buffer-size"."""
        return {field.name.replace("_", "-"): getattr(self, field.name) for field in fields(self)}


# Below these, some operator would have no plan.
_FLOORS = Limits(
    max_buffer_size=256,
    max_storage_buffer_binding_size=256,
    max_uniform_buffer_binding_size=256,
    min_storage_buffer_offset_alignment=1,
    max_storage_buffers_per_shader_stage=8,
    max_compute_workgroups_per_dimension=1,
    max_compute_invocations_per_workgroup=32,
    max_compute_workgroup_size_x=32,
    max_compute_workgroup_storage_size=1024,
    max_loop_iterations=64,
    max_work_per_submission=2**16,
).by_name()


def buffer_size(size: int) -> int:
    """Return the size of the buffer for `size` bytes, rounded up to whole vectors.

    The result is never 0, because an empty binding aborts wgpu.
    """
    return max(size + -size % VECTOR_BYTES, VECTOR_BYTES)


def choose_limits(adapter: Adapter, lowered: Mapping[str, int] | None) -> Limits:
    """Return the adapter's limits, tightened by those that the user gave."""
    if not isinstance(lowered, Mapping | None):
        raise ValidationError(
            f"Device: limits is {lowered!r}; expected a dict of names to numbers."
        )
    values = {
        **adapter.limits,
        "max-loop-iterations": Limits.max_loop_iterations if adapter.kind == "software" else 2**24,
        "max-work-per-submission": _WORK_PER_SUBMISSION[adapter.kind],
    }
    for given_name, value in (lowered or {}).items():
        name = str(given_name).replace("_", "-")
        if name not in values:
            raise ValidationError(
                f"Device: there is no limit named {given_name!r}. Plans use {', '.join(_FLOORS)}."
            )
        values[name] = _tightened(name, value, values[name])
    limits = Limits(**{name.replace("-", "_"): values[name] for name in _FLOORS})
    if limits.binding_bytes < 4 * limits.alignment:
        raise ValidationError(
            f"Device: bindings of {limits.binding_bytes} bytes are too small for offsets that "
            f"align to {limits.alignment}; allow at least {4 * limits.alignment} bytes."
        )
    return limits


def _tightened(name: str, value: object, offered: int) -> int:
    is_alignment = name.startswith("min-")
    low, high = (offered, 256) if is_alignment else (min(_FLOORS.get(name, 0), offered), offered)
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValidationError(
            f"Device: the limit {name} is {value!r}; on this adapter it can be "
            f"an integer from {low} to {high}."
        )
    if is_alignment and int(value).bit_count() != 1:
        raise ValidationError(f"Device: the limit {name} is {value}; expected a power of two.")
    return int(value)
