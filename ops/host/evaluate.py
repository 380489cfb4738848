"""Runs a stencil in the way that its src calls for: whole, in slabs or lazily."""

from typing import Any

from wgpu_backend.errors import ValidationError

from ..core.checks import flag, speaking_for
from ..core.device import Device, check_device, default_device
from ..core.operator import common_device, tensors_among
from ..core.splitting import Shape
from ..core.tensor import Tensor
from .out import check_out
from .slabs import bytes_of, choose_slab, stream
from .sources import Source, check_all_fit, chunk_of, deliver, is_dask, loaded, slab_bytes
from .stencil import Stencil


def evaluate(stencil: Stencil, src: Source, out: Any, progress: bool, device: Device | None) -> Any:
    inputs = {stencil.src_name: src, **stencil.operands}
    with speaking_for(stencil.subject):
        progress, device = flag("progress", progress), check_device(device)
        if is_dask(src):
            if out is not None or progress:
                raise ValidationError(
                    "src is a Dask array, so nothing runs yet. Instead of out= and progress=, "
                    "use Dask's store() and progress bars on the result."
                )
            if device is not None:
                check_all_fit(stencil.operands, device)
            from .lazy import lazily  # Dask is optional.

            return lazily(evaluate, stencil, src, device)
        check_out(out, stencil.dst, inputs.items())
        device = common_device(tensors_among({**inputs, "out": out}), device) or default_device()
        check_all_fit(stencil.operands, device)
        stencil = stencil.with_operands(loaded)
        if (
            not isinstance(src, Tensor)
            and not isinstance(out, Tensor)
            and (progress or not _is_small(stencil, device))
        ):
            slab = choose_slab(stencil, device, progress, _grain(stencil, src, out))
            if slab != stencil.dst.shape or progress or not _fits_whole(stencil, device):
                return stream(stencil, src, out, slab, device, progress)
        check_all_fit({stencil.src_name: stencil.src, "dst": stencil.dst}, device)
        data = loaded(stencil.src_name, src)
    result = stencil.run(data, out if isinstance(out, Tensor) else None, device)
    return deliver(result, out, as_tensor=isinstance(src, Tensor))


def _grain(stencil: Stencil, src: Source, out: object) -> Shape:
    """The block of dst that stands for a stored chunk. A part of one costs as much as all of it."""
    if chunk := chunk_of(out):
        return chunk
    if chunk := chunk_of(src):
        return tuple(
            size if axis in stencil.whole_axes else stencil.outputs_for(axis, size)
            for axis, size in enumerate(chunk)
        )
    return (1,) * len(stencil.dst.shape)


def _is_small(stencil: Stencil, device: Device) -> bool:
    """Whether it surely takes one slab, which spares a small call the search for one."""
    as_one_slab = max(bytes_of(stencil, stencil.dst.shape))
    return _fits_whole(stencil, device) and as_one_slab <= slab_bytes(device)


def _fits_whole(stencil: Stencil, device: Device) -> bool:
    """A single slab may read only a small part of a large src."""
    return stencil.src.nbytes <= slab_bytes(device)
