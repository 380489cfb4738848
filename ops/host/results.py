"""Fills results a box at a time, without keeping the device waiting."""

import functools
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import as_bytes, copy_into, is_dense
from ..core.device import Device
from ..core.faults import NO_REPORTS, Reports, merged, raise_faults
from ..core.op import Op, checker
from ..core.plan import PlanBuilder
from ..core.splitting import Box, Shape, dense_strides, dot, shape_of
from ..core.tensor import Tensor, allocate, common_device, tensors_among, view_of
from ..core.tensor_info import Infos, TensorInfo
from ..kernels.elementwise import ElementwiseOp
from ..kernels.expression import Expression
from ..kernels.strided import Placement, plan_move
from .out import check_no_overlap, check_out
from .progress import Advance
from .remembering import run_on_tensor
from .sources import new_result, slab_bytes, view

# The most host memory that pending downloads may take, in slabs.
MAX_PENDING_SLABS = 2
# The number of turns between the start of a download and the wait for it.
LAG = 2


def results_for(
    infos: Infos,
    given: Mapping[str, Any],
    inputs: Mapping[str, object],
    on_device: bool,
    device: Device,
) -> dict[str, Any]:
    """Return a destination for each result in `infos`, by name.

    The arrays or Tensors in `given` are checked and used. The other results are allocated, as
    Tensors if `on_device` is set, and otherwise as NumPy arrays.
    """
    for name, out in given.items():
        check_out(out, infos[name])
        common_device(tensors_among({"out": out}), device)
        others = {f"the output {other!r}": each for other, each in given.items() if other != name}
        for other, data in {**inputs, **others}.items():
            check_no_overlap(out, other, data)
            are_tensors = isinstance(out, Tensor) and isinstance(data, Tensor)
            if are_tensors and out._storage is data._storage:
                raise ValidationError(f"out shares its memory with {other}. Use another Tensor.")
    new = functools.partial(allocate, device=device) if on_device else new_result
    return {name: given[name] if name in given else new(info) for name, info in infos.items()}


class Download(NamedTuple):
    """A pending download: the turn that started it, its size, and the function that finishes it."""

    turn: int
    nbytes: int
    finish: Callable[[], object]


class ResultQueue:
    """A queue of partial results on their way into output arrays or Tensors.

    Each download starts at once, but is waited for only when the device has later work to do. A
    turn is one round of the caller's loop, such as one slab.

    Attributes:
        heartbeat: Is called with 0 after each download, so that a job can be cancelled in a turn
            that has many.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._turn, self._has_downloads = device, 0, False
        self._pending: deque[Download] = deque()
        self._reports = NO_REPORTS
        self.heartbeat: Advance | None = None

    def depend_on(self, reports: Reports) -> None:
        """Make all later deliveries fail if these runs have found a fault."""
        self._reports = merged([self._reports, reports])

    def put(self, tensor: Tensor, out: Any, box: Box) -> None:
        """Deliver `tensor` into a box of the array or Tensor `out`. Integers may be widened."""
        self.depend_on(tensor._storage.reports)
        shape, reports = shape_of(box), self._reports
        if isinstance(out, Tensor):
            src = widened(tensor, out.dtype).reshape(shape)
            corner = tuple(part.start for part in box)
            op = PlaceOp({"src": src.info}, out.info, corner, name="Place")
            op.run({"src": src, "dst": out}, self._device)
            out._storage.reports = reports
            return
        room = MAX_PENDING_SLABS * slab_bytes(self._device) - tensor.info.nbytes
        while self._pending and sum(each.nbytes for each in self._pending) > room:
            self._pending.popleft().finish()
        for report in reports:
            report.prefetch()
        fill = self._device._manager.start_download(tensor._storage.buffer, tensor.info.nbytes)
        dtype, self._has_downloads = tensor.dtype, True

        def finish() -> None:
            raise_faults(reports)
            part = view(np.asarray(out), box) if isinstance(out, np.ndarray) else None
            if part is not None and is_dense(part) and part.dtype == dtype:
                fill(as_bytes(part))
            else:
                fill(as_bytes(array := np.empty(shape, dtype)))
                if part is None:
                    out[box or ...] = array
                else:
                    copy_into(part, array)
            if self.heartbeat:
                self.heartbeat(0)

        self._pending.append(Download(self._turn, tensor.info.nbytes, finish))

    def end_turn(self, advance: Advance | None = None, steps: int = 1) -> None:
        """Submit this turn's work, and finish the downloads that started LAG or more turns ago.

        `advance` is called with `steps` later, once the device has completed this turn.
        """
        manager = self._device._manager
        if advance is not None:
            fill = manager.start_download(manager.allocate(4), 4)
            self._pending.append(Download(self._turn, 0, lambda: fill(np.empty(4, np.uint8))))
            self._pending.append(Download(self._turn, 0, lambda: advance(steps)))
        manager.submit()
        while self._pending and self._pending[0].turn + LAG <= self._turn:
            self._pending.popleft().finish()
        if advance is not None and self._turn < LAG:
            advance(0)  # Nothing is done yet, but the caller may want to cancel.
        self._turn += 1

    def finish(self) -> None:
        """Wait for all pending downloads, and store them in their outputs."""
        while self._pending:
            self._pending.popleft().finish()
        if self._has_downloads:
            self._device.synchronize()  # which also frees the buffers that are left over


def widened(tensor: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """Return an integer tensor converted to `dtype`, which must be able to hold all its values.

    A tensor of any other kind must have that dtype already.
    """
    if tensor.dtype == dtype and tensor.info.quantization is None:
        return tensor
    is_refused = dtype.name in ("bool", "float64") or dtype.itemsize < tensor.dtype.itemsize
    if is_refused and tensor.dtype != dtype:
        raise ValidationError(f"a result cannot become {dtype} on the device. Take it on the host.")
    if dtype.kind == "f" and tensor.dtype.kind != "f":
        tensor = run_on_tensor(_check_widening, tensor, dtype)
    elif tensor.dtype.itemsize < dtype.itemsize:
        tensor = run_on_tensor(_check_widening, tensor, np.dtype(f"i{dtype.itemsize}"))
    return view_of(tensor._storage, TensorInfo(tensor.shape, dtype))


@checker("Cast")
def _check_widening(infos: Infos, dtype: np.dtype[Any]) -> Op:
    value = Expression.input("src", infos["src"].dtype)
    value = value.as_kind("f") if dtype.kind == "f" else value
    return ElementwiseOp(infos, TensorInfo(infos["src"].shape, dtype), value)


@dataclass(frozen=True)
class PlaceOp(Op):
    """An Op that copies src into dst at `corner`, and leaves the rest of dst unchanged."""

    corner: Shape

    def plan(self, builder: PlanBuilder) -> None:
        """Add a strided copy of src into its box of dst."""
        src, strides = self.inputs["src"], dense_strides(self.dst.shape)
        source = Placement("src", src, dense_strides(src.shape))
        destination = Placement("dst", self.dst, strides, dot(self.corner, strides))
        builder.add(*plan_move(src.shape, source, destination, builder.limits))
