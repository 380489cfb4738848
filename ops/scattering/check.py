"""The options of `scatter`, their validation, and the Op that results."""

import math
from dataclasses import dataclass

from wgpu_backend.errors import ValidationError

from ..core.checks import check_addressable, check_info, flag, one_of, require
from ..core.device import Device
from ..core.op import Op, checker
from ..core.plan import PlanBuilder
from ..core.splitting import Shape
from ..core.tensor_info import Infos
from .piece import ScatterProblem
from .plan import plan_scatter

FUNCTIONS = ("update", "add", "sub", "mul", "max", "min")
DTYPES = ("float32", "float16", "int32", "uint32", "int16", "uint16", "int8", "uint8")
# One tuple for each voxel of a 4096³ volume. More would take hours, and are most likely the result
# of broadcasting by mistake.
MAX_TUPLES = 2**36


@dataclass(frozen=True)
class ScatterInfo:
    """The options of a scatter. They are checked by `validate` and `configure`, not here.

    Attributes:
        function: How an update is combined with the current value: "update" (replaces it), "add",
            "sub", "mul", "max" or "min".
        zero_initialization: Start from zeros instead of `src`, which may then be None.
        negative: "skip" treats a negative index as out of range. "wrap" counts it from the end.
        deterministic: False lets float32 add and sub take any order and grouping, for speed.
    """

    function: str = "update"
    zero_initialization: bool = False
    negative: str = "skip"
    deterministic: bool = True


@dataclass(frozen=True)
class ScatterOp(ScatterProblem):
    """A checked scatter that can plan itself."""

    def plan(self, builder: PlanBuilder) -> None:
        """Add the steps that initialise dst and apply the updates."""
        plan_scatter(builder, self)

    def check_size(self, device: Device | None) -> None:
        """Raise ValidationError if a tensor is too large to address or to fit a buffer."""
        for name, info in self.tensors.items():
            check_addressable(name, info)
        super().check_size(device)


@checker("Scatter")
def check_scatter(infos: Infos, options: object) -> Op:
    """Check the operands and a ScatterInfo, and return a ScatterOp.

    `infos` may hold dst, which gives the shape if there is no src.
    """
    info = check_info(options, ScatterInfo)
    starts_from_zero = flag("zero_initialization", info.zero_initialization)
    require(infos, "updates", "indices")
    if "src" not in infos and not starts_from_zero:
        raise ValidationError("src is None. Give one, or set zero_initialization.")
    if "src" not in infos and "dst" not in infos:
        raise ValidationError("src and dst are both None, so the shape is unknown. Give dst.")
    dst = infos.get("src") or infos["dst"]
    updates, indices = infos["updates"], infos["indices"]
    _check_types(infos, "src" if "src" in infos else "dst")

    batch, length = split_index_shape(indices.shape)
    if not 1 <= length <= len(dst.shape):
        raise ValidationError(
            f"indices of shape {indices.shape} hold tuples of {length} numbers; expected 1 to "
            f"{len(dst.shape)}, the rank of the destination {dst.shape}. "
            "The last axis of indices is the tuple."
        )
    if math.prod(batch) > MAX_TUPLES:
        raise ValidationError(
            f"indices of shape {indices.shape} hold {math.prod(batch):,} tuples; "
            f"the most is {MAX_TUPLES:,}."
        )
    expected = batch + dst.shape[length:]
    if updates.shape not in (expected, ()):
        raise ValidationError(
            f"updates has shape {updates.shape}; expected {expected}: a block of "
            f"{dst.shape[length:]} for each of the {batch} index tuples."
        )
    return ScatterOp(
        inputs={name: each for name, each in infos.items() if name != "dst"},
        dst=dst,
        indexed_shape=dst.shape[:length],
        tuples=math.prod(batch),
        index_dtype=indices.dtype,
        has_one_update=updates.shape == (),
        function=one_of("function", info.function, FUNCTIONS),
        starts_from_zero=starts_from_zero,
        wraps_negative=one_of("negative", info.negative, ("skip", "wrap")) == "wrap",
        is_deterministic=flag("deterministic", info.deterministic),
    )


def split_index_shape(shape: Shape) -> tuple[Shape, int]:
    """Return the batch axes of `indices`, and the length of its tuples."""
    return (shape[:-1], shape[-1]) if len(shape) > 1 else (shape, 1)


def _check_types(infos: Infos, target: str) -> None:
    for name, info in infos.items():
        if info.quantization is not None:
            raise ValidationError(f"{name} is quantised; expected a tensor without quantisation.")
    dtype = infos[target].dtype
    if dtype.name not in DTYPES:
        name = "src" if target == "src" else "updates" if infos["updates"].dtype == dtype else "dst"
        cast = {"f": "float32", "b": "uint8", "u": "uint32", "i": "int32"}.get(dtype.kind)
        remedy = f" Cast it with .astype('{cast}')." if cast else ""
        raise ValidationError(f"{name} is {dtype}; expected one of {', '.join(DTYPES)}.{remedy}")
    if infos["updates"].dtype != dtype:
        raise ValidationError(
            f"updates is {infos['updates'].dtype}; expected {dtype}, as {target} is. "
            f"Cast it with .astype('{dtype}')."
        )
    if infos["indices"].dtype.kind not in "iu":
        raise ValidationError(
            f"indices is {infos['indices'].dtype}; expected an integer type. "
            "For a mask, pass numpy.argwhere(mask)."
        )
