"""The Op that labels an array which fits the device's bindings, and the plan of its kernels.

It is a union-find over runs of equal voxels, which `shaders/label/forest.wgsl` describes. A round
finds the runs, joins those that touch, flattens the trees, counts their roots and writes the
labels. A thread's steps are limited, so a round may end unfinished. The next then continues on the
same forest.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from wgpu_backend.errors import DeviceError
from wgpu_backend.limits import VECTOR_BYTES, Limits

from ..core.faults import raise_faults
from ..core.op import Op
from ..core.plan import Clear, Dispatch, Memory, Params, PlanBuilder, Shader, fold_grid
from ..core.splitting import Shape, ceil_div
from ..core.tensor import Tensor, allocate
from ..core.tensor_info import TensorInfo

LABEL_TYPE = np.dtype(np.int32)
STATUS = TensorInfo(2, np.uint32)  # the count of components, and whether the round is unfinished
WORD_VOXELS = 32
WORK_PER_VOXEL = 64
# The most steps up the trees that a thread takes in a round, which keeps any dispatch short.
MAX_STEPS = 2**13
# Every round shortens some path, and nearly always the first is enough.
MAX_ROUNDS = 1000


@dataclass(frozen=True)
class LabelOp(Op):
    """An Op that runs one round of labelling, on at most `most_voxels` voxels.

    Besides the array and dst, it binds "parents" and "status", which `label_tensor` provides.

    Attributes:
        connectivity: The most axes along which two neighbours may differ.
        keeps_forest: Whether the round continues on the parents that an unfinished one left.
    """

    connectivity: int
    keeps_forest: bool = False

    def plan(self, builder: PlanBuilder) -> None:
        """Add the five kernels of a round."""
        array, limits = self.inputs["array"], builder.limits
        voxels, threads = math.prod(array.shape), limits.usual_threads
        words = ceil_div(voxels, WORD_VOXELS)
        blocks = ceil_div(words, threads)
        ranges = {
            "src": Memory.of("array", array, limits).everything,
            "dst": Memory.of("dst", self.dst, limits).everything,
            "parents": Memory.of("parents", self.dst, limits).everything,
            "status": Memory.of("status", STATUS, limits).everything,
            "words": builder.scratch("words", words, VECTOR_BYTES).everything,
            "totals": builder.scratch("totals", blocks, 4).everything,
        }
        params = _neighbourhood(array.shape, self.connectivity) | {
            "voxels": voxels,
            "words": words,
            "blocks": blocks,
            "last_vector": ranges["src"].size // VECTOR_BYTES - 1,
            "share": ceil_div(blocks, 4 * threads),
            "keeps_forest": int(self.keeps_forest),
            "most_steps": min(limits.max_loop_iterations, MAX_STEPS),
            "two": 2,
        }

        def add(kernel: str, count: int, work: int, **constants: int) -> None:
            shader = Shader.of(f"label/{kernel}.wgsl", threads=threads, **constants)
            workgroups = ceil_div(count, threads)
            own = params | {"count": count, "workgroups": workgroups}
            builder.add(Dispatch(shader, ranges, own, fold_grid(workgroups, limits), work))

        voxel_type = {"bits": 8 * array.dtype.itemsize, "is_mask": array.dtype.kind == "b"}
        work = voxels * WORK_PER_VOXEL
        builder.add(Clear(ranges["status"]))
        add("find_runs", words, work // 4, **voxel_type)
        add("join", words, work, **voxel_type)
        add("flatten", words, work // 4)
        add("count", threads, blocks)
        add("write", ceil_div(voxels, 4), work // 4)


def most_voxels(dtype: np.dtype[np.generic], limits: Limits) -> int:
    """Return the most voxels of an array of `dtype` that one LabelOp can take."""
    # A thread of `count.wgsl` passes twice over its vectors, which each hold four blocks.
    blocks = 4 * limits.usual_threads * (limits.max_loop_iterations // 4)
    return min(
        limits.binding_bytes // max(dtype.itemsize, LABEL_TYPE.itemsize),
        limits.max_work_per_submission // WORK_PER_VOXEL,
        4 * limits.usual_threads * limits.workgroups,
        blocks * limits.usual_threads * WORD_VOXELS,
    )


def label_tensor(op: LabelOp, array: Tensor, dst: Tensor | None = None) -> tuple[Tensor, int]:
    """Run rounds until one finishes, and return the labels and their count. This waits."""
    device = array.device
    dst = allocate(op.dst, device) if dst is None else dst
    if op.dst.nbytes == 0:
        return dst, 0
    parents, status = allocate(op.dst, device), allocate(STATUS, device)
    for _ in range(MAX_ROUNDS):
        op.run({"array": array, "parents": parents, "status": status, "dst": dst}, device)
        raise_faults(dst._storage.reports)  # The count depends on the same data as the labels.
        count, is_unfinished = status.numpy().tolist()
        if not is_unfinished:
            return dst, count
        op = replace(op, keeps_forest=True)
    raise DeviceError(
        f"{op.name}: the driver of {device.adapter.name} keeps ending loops early. "
        "Update it, or choose another adapter."
    )


def _neighbourhood(shape: Shape, connectivity: int) -> Params:
    """Return the params that locate a voxel's row and plane, and the earlier rows that it touches.

    Axes of size 1 are dropped first, since they have no neighbours.
    """
    depth, height, width = (1, 1, 1, *(size for size in shape if size > 1))[-3:]
    plane = height * width
    steps = [(0, -1)] * (height > 1) + [(-1, 0), (-1, -1), (-1, 1)] * (depth > 1)
    neighbours = [
        (-z * plane - y * width, int(y < 0), int(y > 0), int(abs(z) + abs(y) < connectivity))
        for z, y in steps
        if abs(z) + abs(y) <= connectivity
    ]
    return {
        "neighbours": (*sum(neighbours, ()), *(0,) * 16)[:16],
        "neighbour_count": len(neighbours),
        "width": width,
        "row": _period(width),
        "plane": _period(plane),
    }


def _period(voxels: int) -> tuple[int, int]:
    """Return the size of a row or plane, and a mask of its multiples within a word."""
    return voxels, sum(1 << bit for bit in range(0, WORD_VOXELS, voxels))
