"""The gather kernel, which copies the elements that a tensor of indices selects."""

import math
from dataclasses import dataclass

from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import WORK_PER_BYTE

from ..core.op import Op
from ..core.plan import FAULTS, Memory, PlanBuilder, Shader
from ..core.splitting import Shape, dense_strides, dot, merged_axes, runs, span
from .access import Mode
from .strided import ELEMENTS_PER_THREAD, PLAIN_TYPES, View, pieces_of, strided_piece


@dataclass(frozen=True)
class GatherOp(Op):
    """An Op that copies to each element of dst the element of src that a tuple of indices selects.

    A negative index counts from the end, and one that is out of range is a fault.

    Attributes:
        src_strides: The stride of src along each axis of dst.
        index_strides: The stride of the indices along each axis of dst.
        chosen: For each index of a tuple, the size and stride of the axis of src that it indexes.
        indices_in_range: Whether that is known already, so that the kernel records no fault.
    """

    src_strides: Shape
    index_strides: Shape
    chosen: tuple[Mode, ...]
    indices_in_range: bool = False

    def plan(self, builder: PlanBuilder) -> None:
        """Add a dispatch for each piece of dst and each part of src that fits a binding."""
        limits, src, indices = builder.limits, self.inputs["src"], self.inputs["indices"]
        # Elements of any type are copied as raw bits, in units of up to four bytes.
        unit = min(src.dtype.itemsize, 4)
        units = src.dtype.itemsize // unit
        source = Memory("src", src.nbytes // unit, unit, limits)
        destination = Memory("dst", self.dst.nbytes // unit, unit, limits)
        strides = [(*(units * each for each in self.src_strides), 1), (*self.index_strides, 0)]
        shape, (src_strides, index_strides) = merged_axes((*self.dst.shape, units), strides)
        chosen = [Mode(size, units * stride) for size, stride in self.chosen]
        tuples = View(Memory.of("indices", indices, limits), index_strides, 0, len(chosen) - 1)
        views = {"indices": tuples, "dst": View(destination, dense_strides(shape))}
        work = 16 * WORK_PER_BYTE
        shader = Shader.of(
            "gather.wgsl",
            dtype=PLAIN_TYPES[unit],
            is_float16=src.dtype.name == "float16",
            index_dtype=indices.dtype.name,
            tuple_length=len(chosen),
            indices_in_range=self.indices_in_range,
            rank=len(shape),
            turns=ELEMENTS_PER_THREAD,
            threads=limits.usual_threads,
        )
        for corner, size in pieces_of(shape, views, limits.most_threads(work)):
            ranges, params = strided_piece(views, corner, size)
            params |= {f"src_stride_{axis}": each for axis, each in enumerate(src_strides)}
            params |= {f"chosen_{number}": each for number, each in enumerate(chosen)}
            if not self.indices_in_range:
                ranges["faults"] = FAULTS
            reachable = span(size, src_strides) + sum((n - 1) * stride for n, stride in chosen)
            for start, length in runs(reachable, source.bindable_length):
                bound, base = source.bind(dot(corner, src_strides) + start, length)
                part = {"src_base": base, "part_start": start, "part_length": length}
                own_ranges = ranges | {"src": bound}
                count = math.prod(size)
                builder.dispatch(
                    shader, own_ranges, params | part, count, work, ELEMENTS_PER_THREAD
                )


def check_not_empty(src_shape: Shape, dst_shape: Shape) -> None:
    """Refuse to gather from an empty tensor, for which every index is out of range."""
    if 0 in src_shape and 0 not in dst_shape:
        raise ValidationError(f"every index is out of range for the empty shape {src_shape}.")
