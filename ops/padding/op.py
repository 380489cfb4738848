"""The Op of a pad, and its plan: a dispatch for each piece of dst and each window of src."""

import itertools
import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import VECTOR_BYTES, WORK_PER_BYTE, Limits

from ..core.checks import MAX_ADDRESSABLE_BYTES, check_addressable
from ..core.device import Device
from ..core.op import Op
from ..core.plan import Dispatch, Memory, Params, PlanBuilder, Range, Shader, fold_grid
from ..core.splitting import Box, Region, ceil_div, largest_count, runs
from .layout import Interval, Layout
from .windows import Margins, PaddedWindow, padded_window

VECTORS_PER_THREAD = 2
WORK_PER_VECTOR = 2 * VECTOR_BYTES * WORK_PER_BYTE


@dataclass(frozen=True)
class PadOp(Op):
    """A checked pad. Each of its parts pads and crops a window of src."""

    amounts: tuple[Margins, ...]
    mode: str
    fill: bytes  # one element

    def plan(self, builder: PlanBuilder) -> None:
        """Add the dispatches that pad src as raw bytes."""
        src = self.inputs["src"]
        layout = Layout.of(src, self.amounts, self.mode)
        builder.add(*plan_pad(layout, src.nbytes, self.dst.nbytes, self.fill, builder.limits))

    def sources(self, box: Box) -> dict[str, Region]:
        """Return the slices of src, along each axis, that a box of dst reads."""
        return {"src": tuple(window.reads for window in self._windows(box))}

    def part(self, box: Box) -> Self:
        """Return the pad that turns those slices of src into one box of dst."""
        return replace(super().part(box), amounts=tuple(w.margins for w in self._windows(box)))

    def _windows(self, box: Box) -> list[PaddedWindow]:
        axes = zip(self.inputs["src"].shape, self.amounts, box, strict=True)
        return [
            padded_window(self.mode, size, part.start - before, part.stop - before)
            for size, (before, _), part in axes
        ]

    def check_size(self, device: Device | None) -> None:
        """Raise ValidationError if a tensor, or an axis before its crop, is too large."""
        src, dst = self.inputs["src"], self.dst
        check_addressable("src", src)
        check_addressable("dst", dst)
        for axis, (size, pair) in enumerate(zip(src.shape, self.amounts, strict=True)):
            # The shader counts positions in the padded axis, which cropping may hide from dst.
            uncropped = size + sum(max(amount, 0) for amount in pair)
            step = math.prod(dst.shape[axis + 1 :]) * src.dtype.itemsize
            if uncropped > max(size, dst.shape[axis]) and uncropped * step > MAX_ADDRESSABLE_BYTES:
                raise ValidationError(
                    f"padding {pair} takes axis {axis} past 4 GiB before it crops."
                )
        super().check_size(device)


def plan_pad(
    layout: Layout, src_bytes: int, dst_bytes: int, fill: bytes, limits: Limits
) -> list[Dispatch]:
    """Return the dispatches of a pad. `fill` holds the bytes of one constant element."""
    row, outer_axes = layout.row_in_bytes, layout.axes[-2::-1]
    src = Memory("src", src_bytes, 1, limits)
    dst = Memory("dst", ceil_div(dst_bytes, VECTOR_BYTES), VECTOR_BYTES, limits)
    # A seam is a vector of dst that is not one run of src (see pad.wgsl). The list of seams takes a
    # word of workgroup memory for each vector, and one for its length.
    room = (limits.max_compute_workgroup_storage_size // 4 - 1) // VECTORS_PER_THREAD
    threads = min(limits.usual_threads, 1 << room.bit_length() - 1)
    # Seams fall on multiples of this. Inside a constant's padding there are none between blocks.
    grain = math.gcd(*row) if layout.mode == "constant" else layout.block_bytes
    unit = VECTOR_BYTES if grain % VECTOR_BYTES == 0 else math.gcd(grain, 4)

    def workgroups(vectors: int) -> int:
        return ceil_div(vectors, threads * VECTORS_PER_THREAD)

    def fits(vectors: int) -> bool:
        # Leave half of src's binding spare, so that few pieces need a second window.
        return (
            (src.fits_one_binding or vectors * VECTOR_BYTES <= src.bindable_length // 2)
            and vectors <= dst.bindable_length
            and workgroups(vectors) <= limits.workgroups
            and vectors * WORK_PER_VECTOR <= limits.max_work_per_submission
        )

    steps = []
    for first, vectors in runs(dst.length, largest_count(dst.length, fits)):
        end = min((first + vectors) * VECTOR_BYTES, dst_bytes)
        windows = _windows(src, layout.sources(first * VECTOR_BYTES, end))
        dst_range, dst_base = dst.bind(first, vectors)
        shader = Shader.of(
            "pad.wgsl",
            mode=layout.mode,
            unit=unit,
            # These two special cases let the shader avoid divisions at the seams.
            repeats=layout.repeats,
            small_block=layout.block_bytes if layout.block_bytes < VECTOR_BYTES else None,
            outer_axes=len(outer_axes),
            has_short_rows=row.dst_size < VECTOR_BYTES,
            is_one_of_several=len(windows) > 1,
            threads=threads,
            turns=VECTORS_PER_THREAD,
        )
        for window in windows:
            params: Params = {
                "outer_axes": tuple(itertools.chain(*outer_axes)) or (0, 0, 0, 0),
                "row": row,
                "fill": struct.unpack("<4I", fill * (VECTOR_BYTES // len(fill))),
                "block_bytes": layout.block_bytes,
                "first_vector": first,
                "vectors": vectors,
                "dst_base": dst_base,
                "window_start": window.offset,
                "window_bytes": window.size,
            }
            grid = fold_grid(workgroups(vectors), limits)
            ranges = {"src": window, "dst": dst_range}
            steps.append(Dispatch(shader, ranges, params, grid, vectors * WORK_PER_VECTOR))
    return steps


def _windows(src: Memory, needed: Iterable[Interval]) -> list[Range]:
    """Cover the needed bytes with as few bindings as possible, and at least one."""
    if src.fits_one_binding:
        return [src.everything]
    windows = []
    covered = 0
    for start, end in sorted(needed):
        while (start := max(start, covered)) < end:
            window, _ = src.bind(start, min(src.bindable_length, src.length - start))
            windows.append(window)
            covered = window.offset + window.size
    return windows or [src.bind(0, 0)[0]]
