"""Scatter's oracle, and the one way in which a scatter is checked."""

import numpy as np

import wgpu_ops as ops
from tests.support import assert_keeps_limits, assert_same_bits, plan_of, poison_pool, poisoned

FUNCTIONS = ["update", "add", "sub", "mul", "max", "min"]
DTYPES = ["f4", "f2", "i4", "u4", "i2", "u2", "i1", "u1"]
UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.fmax, "min": np.fmin}


def one_after_another(src, updates, indices, function, negative="skip"):
    """The definition: a loop over the tuples, in Python's unbounded integers."""
    dst = src.copy()
    tuples = indices.reshape(-1, indices.shape[-1] if indices.ndim > 1 else 1)
    block = src.shape[tuples.shape[1] :]
    updates = np.broadcast_to(updates, (len(tuples), *block)) if updates.ndim == 0 else updates
    for index, update in zip(tuples.tolist(), updates.reshape(len(tuples), *block), strict=True):
        if all(
            (-n if negative == "wrap" else 0) <= i < n
            for i, n in zip(index, src.shape, strict=False)
        ):
            at = tuple(index)
            with np.errstate(all="ignore"):
                dst[at] = update if function == "update" else UFUNCS[function](dst[at], update)
    return dst


def values(shape, dtype, function, seed=0):
    """Values whose result depends on their order, and whose products neither die nor explode."""
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        normal = random.standard_normal(shape)
        return np.asarray(np.exp(normal / 50) if function == "mul" else normal * 10, dtype)
    numbers = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(numbers | 1 if function == "mul" else numbers, dtype)


def random_indices(shape, batch, length, dtype="i4"):
    """Some are out of range on either side."""
    high = np.array(shape[:length]) + 1
    return np.random.default_rng(1).integers(-2, high, (*batch, length)).astype(dtype)


def run(src, updates, indices, info, device):
    """Scatter through poisoned scratch into a poisoned dst. Return the result and the plan."""
    tensors = [ops.Tensor.from_numpy(array, device=device) for array in (src, updates, indices)]
    operator = ops.Scatter()
    operator.configure(*tensors, poisoned(tensors[0].info, device), info)
    plan, length = plan_of(operator), indices.shape[-1] if indices.ndim > 1 else 1
    assert_keeps_limits(plan, device._target.limits)
    tuples, blocks = indices.size // length, np.prod(src.shape[:length])
    assert sum(plan.scratch.values()) <= 20 * tuples + 4 * blocks + 2**20
    poison_pool(device, plan.scratch.values())
    return operator.run().numpy(), plan


def check(shape, indices, dtype, function, device, one_update=False, **options):
    batch, length = (
        (indices.shape[:-1], indices.shape[-1]) if indices.ndim > 1 else (indices.shape, 1)
    )
    src = values(shape, dtype, function)
    updates = values(() if one_update else (*batch, *shape[length:]), dtype, function, seed=1)
    info = ops.ScatterInfo(function, **options)
    actual, plan = run(src, updates, indices, info, device)
    start = np.zeros_like(src) if info.zero_initialization else src
    assert_same_bits(actual, one_after_another(start, updates, indices, function, info.negative))
    return plan
