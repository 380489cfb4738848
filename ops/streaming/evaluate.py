"""Runs a stencil in the way that its src calls for: whole, in slabs or lazily."""

from typing import Any

from wgpu_backend.errors import ValidationError

from ..base import common_device, tensors_among
from ..checks import flag, speaking_for
from ..device import Device, check_device, default_device
from ..tensor import Tensor
from .host import Source, check_out, deliver, is_dask, loaded, slab_bytes
from .slabs import choose_slab, stream
from .stencil import Stencil


def evaluate(stencil: Stencil, src: Source, out: Any, progress: bool, device: Device | None) -> Any:
    inputs = {"src": src, **stencil.operands}
    with speaking_for(stencil.subject):
        progress, device = flag("progress", progress), check_device(device)
        if is_dask(src):
            if out is not None or progress:
                raise ValidationError(
                    "src is a Dask array, so nothing runs yet. Instead of out= and progress=, "
                    "use Dask's store() and progress bars on the result."
                )
            from .lazy import lazily  # Dask is optional.

            return lazily(stencil, src, device)
        check_out(out, stencil.dst, inputs)
        device = common_device(tensors_among({**inputs, "out": out}), device) or default_device()
        if not isinstance(src, Tensor) and not isinstance(out, Tensor):
            slab = choose_slab(stencil, device, progress)
            if slab != stencil.dst.shape or progress or not _fits_whole(stencil, device):
                return stream(stencil, src, out, slab, device, progress)
        data = loaded("src", src)
    result = stencil.run(data, out if isinstance(out, Tensor) else None, device)
    return deliver(result, out, as_tensor=isinstance(src, Tensor))


def _fits_whole(stencil: Stencil, device: Device) -> bool:
    """A single slab may read only a small part of a large src."""
    return stencil.src.nbytes <= slab_bytes(device)
