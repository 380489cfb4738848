"""Resamples volumes on the GPU as SciPy's `zoom` does: with their corner voxels in place."""

import numpy as np

from ..core.arrays import Array
from ..core.device import Device
from ..core.splitting import Shape
from ..core.tensor_info import TensorInfo
from ..host.evaluate import Call, evaluate
from ..host.sources import info_of
from ..kernels.windows import Sampling
from ..layers.resampling import check_lengths, sampling_at
from ..layers.windowed import ResampleOp
from ..transforms.grids import for_device
from ..transforms.volumes import Volume


def zoomed_scan(scan: Array, size: Shape, order: int, device: Device) -> Array:
    """Resample a scan with a spline of this order, and cut its values to integers."""
    volume = Volume(for_device(scan), device)
    keeps_type = order < 3 and scan.dtype.name in ("int16", "uint16", "int8", "uint8")
    result = np.empty(size, volume.array.dtype if keeps_type else np.int32)
    volume.resampled(volume.value, _samplings(scan.shape, size, order), (), result)
    return result


def zoomed_labels(labels: Array, size: Shape, device: Device) -> Array:
    """Resample labels or a mask, by the nearest voxel."""
    if labels.shape == size:
        return labels
    dst, samplings = TensorInfo(size, labels.dtype), _samplings(labels.shape, size, 0)
    op = ResampleOp({"src": info_of(labels)}, dst, "copy", 0, samplings, name="Resample")
    return np.asarray(evaluate(Call(op, {"src": labels}, device)))


def _samplings(size: Shape, resized: Shape, order: int) -> tuple[Sampling, ...]:
    samplings = []
    for old, new in zip(size, resized, strict=True):
        check_lengths(old, new)
        # In SciPy's order of operations, since at a tie the last bit decides which is nearest.
        positions = np.arange(new) * ((old - 1) / max(new - 1, 1))
        samplings.append(sampling_at(positions, old, order if new != old else 0))
    return tuple(samplings)
