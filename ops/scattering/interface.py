"""Scatter as a class, and as a function with NumPy's conveniences."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from wgpu_backend.errors import ValidationError

from ..core.arrays import converted, is_untyped
from ..core.checks import error_prefix, flag
from ..core.device import Device
from ..core.op import Op, checker
from ..core.operator import Operand, Operator
from ..core.tensor import Tensor, tensors_among
from ..core.tensor_info import Infos, TensorInfo
from ..host.call import call
from ..host.evaluate import Call, run_whole
from ..host.out import check_no_overlap
from ..host.progress import Progress
from ..host.sources import as_source, loaded, new_result
from .check import ScatterInfo, check_scatter
from .indices import StackedAxes, read_indices, refuse_out_of_range
from .piece import ScatterProblem
from .stream import ScatterStream


class Scatter(Operator, checker=check_scatter):
    """An operator that updates the blocks that index tuples select: ACL's `CLScatter`.

    The result is that of applying the updates one after another. Tuples that are out of range are
    skipped. `ScatterInfo` describes the options.

    Indices are not checked because they can change between runs without leaving the device. If
    `dst` is `src`, only the addressed blocks are touched. `scatter` describes the types and the
    exactness.
    """

    _reads_dst = True

    def configure(
        self,
        src: Operand | None,
        updates: Operand,
        indices: Operand,
        dst: Operand | None = None,
        info: ScatterInfo | None = None,
    ) -> None:
        """Plan and compile the scatter once, for any number of runs, and bind the Tensors.

        Args:
            src: The initial values. It may be None if `info` sets `zero_initialization`.
            updates: A block for each index tuple, of shape (B...) + dst.shape[K:], or a scalar.
            indices: The index tuples, of shape (B..., K), or (B,) for K = 1.
            dst: The result, which may be `src`. If it is None, it is inferred from `src`.
            info: The options, or None for the defaults.

        Raises:
            ValidationError: If `validate` would refuse these arguments. The message is the same.
        """
        self._configure(locals())


def scatter(
    src: Tensor | ArrayLike | None,
    updates: Tensor | ArrayLike,
    indices: Tensor | ArrayLike | tuple[ArrayLike, ...],
    function: str = "update",
    *,
    shape: int | Sequence[int] | None = None,
    negative: str = "skip",
    deterministic: bool = True,
    skip_invalid: bool = False,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return a copy of `src` with the updates applied one after another, as `numpy.add.at` does.

    The updates run in parallel, but the last duplicate wins, float16 rounds after every update, and
    integers wrap on overflow. On adapters that round to nearest, the bits equal NumPy's, apart from
    denormals, NaN payloads and the sign of zero in "max" and "min". Python lists and numbers take
    the type of the other operand, or else int32 or float32.

    The cost grows with the size of the updates plus that of the result. An ordered float sum into
    one cell is serial, so if a few cells take most of millions of updates, `deterministic=False` is
    far faster. Products and float16 always stay in order, because regrouping them overflows too
    easily.

    Args:
        src: The initial values: float32, float16, or integers of up to 32 bits. None starts from
            zeros.
        updates: A block for each index tuple, of shape (B...) + src.shape[K:], or a scalar. It has
            the type of `src`.
        indices: The index tuples, of any integer type: an array of shape (B..., K), or (B,) for K =
            1, or a Python tuple of K arrays as in NumPy.
        function: How an update is combined with the current value: "update" (replaces it), "add",
            "sub", "mul", "max" or "min". The last two ignore NaN.
        shape: The shape of the result, when `src` is None.
        negative: "skip" treats a negative index as out of range. "wrap" counts it from the end.
        deterministic: False lets float32 add and sub take any order and grouping, for speed.
        skip_invalid: Skip tuples that are out of range instead of raising. If `indices` is a
            Tensor, they are always skipped, as in ACL.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill. It may be `src`.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        `out`, or else a new Tensor if `src` is one (`updates`, when `src` is None), or an array.

    Raises:
        ValidationError: If an option is invalid, the operands' shapes or types do not match, or an
            index on the host is out of range and `skip_invalid` is False.

    Example:
        >>> ops.scatter(np.zeros(4, np.int32), [5, 6, 7], [1, 3, 1], "add").tolist()
        [0, 12, 0, 6]
    """
    with error_prefix(check_scatter.name):
        given = _typed_values(src, updates) | {"indices": read_indices(indices)}
        if isinstance(indices, tuple) and len(given["indices"].shape) == 1:
            # A tuple of K plain numbers is one index tuple, not K tuples of length one.
            for name in ("indices", "updates"):
                if block := given[name].shape:
                    given[name] = loaded(name, given[name]).reshape((1, *block))
        skip_invalid = flag("skip_invalid", skip_invalid)

    # `call` recognises an in-place scatter by src and out being the same object.
    if out is src and out is not None:
        given["src"] = out

    info = ScatterInfo(function, src is None, negative, deterministic)
    run = functools.partial(_run, info=info, skip_invalid=skip_invalid)
    return call(_check_call, given, (info, shape), out, progress, device, run=run)


@checker(check_scatter.name)
def _check_call(infos: Infos, options: tuple[ScatterInfo, Any]) -> Op:
    """Check a call of `scatter`, whose options come with the shape of a new result."""
    info, shape = options
    return check_scatter.check({**infos, "dst": _describe_result(infos, shape)}, info)


def _run(call: Call, info: ScatterInfo, skip_invalid: bool) -> Any:
    """Check the range of host indices, then run the scatter whole or as a stream."""
    op, indices = cast(ScatterProblem, call.op), call.inputs["indices"]
    for axis in indices.axes if isinstance(indices, StackedAxes) else ():
        check_no_overlap(call.out, "indices", axis)
    tensors = tensors_among({**call.inputs, "out": call.out})
    can_stream = op.dst.nbytes > 0 and tensors.keys() <= {"src", "out"}
    in_parts = can_stream and (call.progress or call.is_large(op.tensors))
    if not in_parts:
        op.check_size(call.device)
    elif not tensors and call.out is None:
        call = call._replace(out=new_result(op.dst))
    # This check comes last, since it reads all the indices.
    if not skip_invalid and not isinstance(indices, Tensor):
        refuse_out_of_range(indices, op)
    return ScatterStream(call, op, info).run() if in_parts else run_whole(call)


def _typed_values(src: object, updates: object) -> dict[str, Any]:
    """Return src and updates as sources, by name.

    Python lists and numbers take the type of the other operand, or else float32 or int32.
    """
    given = {"updates": updates} if src is None else {"src": src, "updates": updates}
    read = {name: as_source(name, data) for name, data in given.items()}
    untyped = [name for name, data in given.items() if is_untyped(data)]
    typed = [data.dtype.newbyteorder("=") for name, data in read.items() if name not in untyped]
    has_floats = any(data.dtype.kind in "fc" for data in read.values())
    dtype = typed[0] if typed else np.dtype(np.float32 if has_floats else np.int32)
    return read | {name: converted(name, np.asarray(read[name]), dtype) for name in untyped}


def _describe_result(infos: Infos, shape: int | Sequence[int] | None) -> TensorInfo:
    if shape is None:
        if "src" not in infos:
            raise ValidationError("src is None, so the shape is unknown. Give shape=.")
        return infos["src"]
    dst = TensorInfo(shape, infos["updates"].dtype)
    if "src" in infos and infos["src"].shape != dst.shape:
        raise ValidationError(f"shape is {dst.shape}, but src has {infos['src'].shape}. Omit it.")
    return dst
