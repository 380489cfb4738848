"""Checks that a graph treats the samples of a batch independently, so that they may share a run."""

from collections.abc import Collection

import numpy as np

from ..core.splitting import whole_box, with_axis
from .graph import Graph, Node, Ref, Slot


def keeps_samples_apart(single: Graph, batched: Graph, inputs: Collection[str], batch: int) -> bool:
    """Return whether the `batched` graph equals the `single` graph run on each sample.

    The named `inputs` of `batched` consist of `batch` equal, consecutive samples.
    """
    if len(single.nodes) != len(batched.nodes):
        return False
    of_samples = {batched.inputs[name].slot for name in inputs}
    for one, many in zip(single.nodes, batched.nodes, strict=True):
        if of_samples.isdisjoint(ref.slot for ref in many.inputs.values()):
            is_alike = one.op == many.op
        else:
            try:
                is_alike = _repeats(one, many, of_samples, batch)
            except NotImplementedError:  # The Op cannot say which inputs a sample reads.
                return False
            of_samples.add(many.dst.slot)
        if not (is_alike and all(map(_same_constant, one.inputs.values(), many.inputs.values()))):
            return False
    return all(
        isinstance(one, Ref)
        and isinstance(many, Ref)
        and many.slot in of_samples
        and many.info.shape == (batch * one.info.shape[0], *one.info.shape[1:])
        for one, many in zip(single.outputs.values(), batched.outputs.values(), strict=True)
    )


def _repeats(one: Node, many: Node, of_samples: Collection[Slot], batch: int) -> bool:
    """Return whether the node `many` computes what `one` does, separately for each sample.

    Only the first, second and last samples are checked.
    """
    op, shape = many.op, many.op.dst.shape
    if 0 in op.whole_axes or not shape or shape[0] % batch or 0 in shape:
        return False
    if type(op) is not type(one.op) or op.inputs.keys() != one.op.inputs.keys():
        return False
    alone = one.op.part(whole_box(one.op.dst.shape))
    for sample in {0, 1, batch - 1}:
        box = with_axis(whole_box(shape), 0, _share(shape[0], sample, batch))
        sources = op.sources(box)
        for name, ref in many.inputs.items():
            size = ref.info.shape[0] if ref.info.shape else 1
            rows, *_ = sources.get(name) or (slice(None),)
            wanted = _share(size, sample, batch) if ref.slot in of_samples else slice(None)
            if not isinstance(rows, slice) or range(size)[rows] != range(size)[wanted]:
                return False
        if op.part(box) != alone:
            return False
    return True


def _share(size: int, sample: int, batch: int) -> slice:
    return slice(size * sample // batch, size * (sample + 1) // batch)


def _same_constant(one: Ref, other: Ref) -> bool:
    """Return whether two operands are equal constants, or neither is a constant.

    Constants that were folded from shapes may depend on the batch size.
    """
    if one.data is None or other.data is None:
        return one.data is other.data
    equal_nan = one.data.dtype.kind == "f"
    return one.slot.data is other.slot.data or np.array_equal(one.data, other.data, equal_nan)
