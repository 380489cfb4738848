"""Random calls of the operators between convolutions, where their results are exact."""

import numpy as np

import wgpu_ops as ops
from tests.fuzz.calls import Call, pick, random_shape, small_integers
from tests.layer_reference import BY_NAME


def floats(random, src, ranks):
    if src is not None and src.dtype in ("f4", "f2") and src.ndim in ranks and src.size:
        return src
    shape = np.maximum(random_shape(random, pick(random, ranks), 3000), 1).astype(int)
    return small_integers(random, shape, pick(random, ["f4", "f2"]))


def call_of(name, inputs, operator, info, **options):
    def model(**arrays):
        result = BY_NAME[name](*(arrays[key] for key in inputs), *options.values())
        return np.array(result, "i8" if name == "argmax" else inputs["src"].dtype)

    def function(**operands):
        return getattr(ops, name)(**operands, **options)

    return Call(f"{name} {options}", inputs, function, model, operator, info)


def arithmetic(random, src=None):
    src = floats(random, src, range(9))
    shape = [pick(random, [n, n, 1]) for n in src.shape][random.integers(src.ndim + 1) :]
    inputs = {"src": src, "other": small_integers(random, shape, src.dtype)}
    name = pick(random, ["add", "sub", "mul", "maximum", "minimum"])
    return call_of(name, inputs, ops.Arithmetic, ops.ArithmeticInfo(name))


def pooling(random, src=None):
    src = floats(random, src, [4, 5])
    kernel = [int(random.integers(min(size, 9))) + 1 for size in src.shape[1:-1]]
    padding = [random.integers(taps, size=2).tolist() for taps in kernel]
    options = {"kernel_size": kernel, "stride": pick(random, [1, 2, 3]), "padding": padding}
    operator, info = ops.Pool2d if src.ndim == 4 else ops.Pool3d, ops.PoolInfo("max", **options)
    return call_of(f"max_pool{src.ndim - 2}d", {"src": src}, operator, info, **options)


def movement(random, src=None):
    src = floats(random, src, range(1, 9))
    if random.random() < 0.5:
        dims = random.permutation(src.ndim).tolist()
        return call_of("permute", {"src": src}, ops.Permute, ops.PermuteInfo(dims), dims=dims)
    slices = tuple(
        slice(pick(random, [None, None, n // 2]), None, pick(random, [1, 1, 2, -1, -3]))
        for n in src.shape
    )
    return call_of("strided_slice", {"src": src}, ops.Slice, ops.SliceInfo(slices), slices=slices)


def argmax(random, src=None):
    src = floats(random, src, range(1, 6))
    dim = int(random.integers(src.ndim))
    return call_of("argmax", {"src": src}, ops.Argmax, ops.ArgmaxInfo(dim), dim=dim)


def product(random, _=None):
    *batch, rows, terms, columns = np.minimum(
        random_shape(random, pick(random, [3, 4, 5]), 9000), 99
    )
    dtype = pick(random, ["f4", "f2"])
    inputs = {
        name: small_integers(random, [*(pick(random, [n, 1]) for n in batch), *matrix], dtype)
        for name, matrix in {"src": (rows, terms), "other": (terms, columns)}.items()
    }
    return call_of("matmul", inputs, ops.MatMul, None)


LAYERS = [arithmetic, pooling, movement, argmax, product]
