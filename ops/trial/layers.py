"""The layers of the trial, and the kernels that it runs on them."""

import functools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..conv.check import check_conv3d
from ..conv.families.gemm import GemmTile
from ..conv.families.matrices import MatrixStemTile, SubgroupTile
from ..conv.families.matrix_patch import MatrixPatchTile
from ..conv.info import ConvInfo
from ..conv.op import ConvOp
from ..conv.planning.kernel import Kernel
from ..conv.tuning.choose import GEMM_TILES, choose_kernel, is_heavy
from ..conv.tuning.costs import matrix_tiles, microseconds
from ..conv.tuning.trial import Trial
from ..core.arrays import Array
from ..core.device import Device
from ..core.plan import Slowness, Target
from ..core.program import Program
from ..core.splitting import Shape
from ..core.tensor_info import TensorInfo

# The volume of the raced layer, by kind of adapter. A run must outlast its dispatch on a fast GPU,
# and be brief on a slow one. The odd sizes leave some tiles partly empty.
VOLUMES = {"discrete": (24, 63, 62), "software": (2, 7, 6)}
SMALL_VOLUME = 8, 63, 62
CHANNELS, STEM_CHANNELS = 64, 3


def layer(dtype: str, kind: str = "discrete", channels: int = CHANNELS) -> ConvOp:
    """Return a typical layer of a 3D U-Net, of a size that suits this kind of adapter."""
    # lavapipe takes seconds to compile each tap of a patch.
    kernel = (3, 1, 1) if kind == "software" else (3, 3, 3)
    shapes = {
        "src": (1, *VOLUMES.get(kind, SMALL_VOLUME), channels),
        "weights": (*kernel, channels, CHANNELS),
    }
    infos = {name: TensorInfo(shape, dtype) for name, shape in shapes.items()}
    op = check_conv3d(infos, ConvInfo(padding="same", fast_math=True))
    assert isinstance(op, ConvOp)
    return op


def plain_kernels(target: Target, dtype: str) -> dict[str, Kernel]:
    """Return a light and a heavy plain tile, and the built-in rule's choice among light ones."""
    light_only = replace(target, is_software=False, slowness=Slowness(heavy_plain=100))
    kernels = _best_by_role(GEMM_TILES, layer(dtype), target)
    return kernels | {"chosen": choose_kernel(layer(dtype), light_only)}


def matrix_kernels(target: Target, dtype: str, channels: int = CHANNELS) -> dict[str, Kernel]:
    """Return the tiles on matrix units for a layer: a stem, or a light, a heavy and a patch."""
    assert target.matrix_shape is not None
    is_stem = channels == STEM_CHANNELS
    tiles = [
        x for x in matrix_tiles(target.matrix_shape) if isinstance(x, MatrixStemTile) == is_stem
    ]
    return _best_by_role(tiles, layer(dtype, channels=channels), target)


def _best_by_role(
    tiles: Iterable[GemmTile | SubgroupTile], problem: ConvOp, target: Target
) -> dict[str, Kernel]:
    """Return the tile that the cost model favours, among the suitable ones of each role."""
    suitable = [tile for tile in tiles if tile.suits(problem, target.limits)]
    best: dict[str, Kernel] = {}
    for tile in sorted(suitable, key=lambda tile: microseconds(tile, problem)):
        is_patch, is_stem = isinstance(tile, MatrixPatchTile), isinstance(tile, MatrixStemTile)
        weight = "heavy" if is_heavy(tile) else "light"
        best.setdefault("patch" if is_patch else "stem" if is_stem else weight, tile)
    return best


class Entry:
    """Kernels for one layer on one device. They compile in the background from the start.

    Attributes:
        kernels: The kernels, by role.
        programs: The layer's program with each of them, by role.
    """

    def __init__(self, problem: ConvOp, kernels: dict[str, Kernel], device: Device) -> None:
        self.problem, self.kernels, self._device = problem, kernels, device
        # Not through `ConvOp.program`, where a tuned choice would replace the kernel.
        ops = {role: replace(problem, kernel_choice=kernel) for role, kernel in kernels.items()}
        self.programs = {
            role: Program(device._manager, op.plan_for(device._target)) for role, op in ops.items()
        }

    @functools.cached_property
    def operands(self) -> Trial:
        """The layer's operands on the device. Every Entry of the same layer has the same values."""
        return Trial(
            self.problem, self._device, lambda info, _: normal(info.shape, info.dtype.name)
        )


@functools.cache
def normal(shape: Shape, dtype: str) -> Array:
    """Return standard normal values, which unlike small integers show any loss of precision."""
    # Drawing millions would take longer than the race, so a prime number of them repeat.
    values = np.random.default_rng(shape).standard_normal(100_003, np.float32)
    return np.resize(values.astype(dtype), shape)
