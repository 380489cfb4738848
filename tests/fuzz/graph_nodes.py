"""Each adds a node, or a few that belong together, to a `RandomGraph`."""

import math

import numpy as np
from onnx import TensorProto

UNARY = "Relu Sigmoid Tanh Abs Neg Exp Erf Sin Cos Floor Sign Softplus Sqrt Log Softsign Elu"
REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp"


def unary(graph):
    graph.node(graph.pick(UNARY.split()), graph.any()[0])


def binary(graph):
    name, array = graph.any("ffi"[graph.pick([0, 1, 2])])
    kinds = ["Add", "Sub", "Mul", "Max", "Min", *(["Div"] if array.dtype.kind == "f" else [])]
    graph.node(graph.pick(kinds), *graph.random.permutation([name, graph.partner(array)]).tolist())


def scaling(graph):
    kind, number = graph.pick([("Mul", 0.5), ("Div", 3), ("Add", 1), ("Pow", 2), ("Mul", -2)])
    graph.node(kind, graph.any()[0], graph.parameter(number, np.float32))


def choice(graph):
    name, array = graph.any()
    condition = graph.node(graph.pick(["Less", "Greater"]), name, graph.partner(array))
    condition = graph.node("Not", condition) if graph.chance(0.3) else condition
    graph.node("Where", condition, graph.partner(array), name)


def cast(graph):
    types = [TensorProto.FLOAT, TensorProto.FLOAT, TensorProto.INT64, TensorProto.INT32]
    graph.node("Cast", graph.any(graph.pick(["f", "i", "b"]))[0], to=graph.pick(types))


def transpose(graph):
    name, array = graph.any("fib", range(2, 7))
    graph.node("Transpose", name, perm=graph.random.permutation(array.ndim).tolist())


def reshape(graph):
    name, array = graph.any("fib")
    shape, axis = [*array.shape], graph.pick(range(array.ndim))
    if graph.chance(0.5) and array.ndim < 6:
        part = graph.pick([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
        shape[axis : axis + 1] = part, -1
    elif graph.chance(0.7):
        shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
    else:
        shape = graph.random.permutation(shape).tolist()
    graph.node("Reshape", name, graph.parameter(shape))


def reshape_like(graph):
    name, array = graph.any()
    other = graph.pick([n for n, x in graph.arrays.items() if x.size == array.size and x.ndim])
    graph.node("Reshape", name, graph.node("Shape", other))


def strided_slice(graph):
    name, array = graph.any("fib")
    axis = graph.pick(range(array.ndim))
    start, end = graph.random.integers(-array.shape[axis] - 1, array.shape[axis] + 2, 2)
    numbers = [start], [end], [axis], [graph.pick([1, 1, 2, -1])]
    graph.node("Slice", name, *map(graph.parameter, numbers))


def split_or_concat(graph):
    name, array = graph.any("fi")
    axis = graph.pick(range(array.ndim))
    if graph.chance(0.5):
        first = int(graph.pick(range(1, array.shape[axis])))
        sizes = [first, array.shape[axis] - first]
        graph.with_integers("Split", name, 13, "split", sizes, outputs=2, axis=axis)
        return
    alike = [n for n, x in graph.arrays.items() if (x.shape, x.dtype) == (array.shape, array.dtype)]
    graph.node("Concat", name, graph.pick([n for n in alike if n[0] != "p"]), axis=axis)


def repeat(graph):
    name, array = graph.any("fib")
    if graph.chance(0.5):
        graph.node("Tile", name, graph.parameter([graph.pick([1, 1, 2]) for _ in array.shape]))
        return
    shape = [2, *(graph.pick([1, 3]) if n == 1 else n for n in array.shape)][graph.pick([0, 1]) :]
    graph.node("Expand", name, graph.parameter(shape))


def pad(graph):
    name, array = graph.any()
    amounts = graph.parameter([graph.pick([0, 0, 1]) for _ in range(2 * array.ndim)])
    graph.node("Pad", name, amounts, mode=graph.pick(["constant", "edge"]))


def gather(graph):
    name, array = graph.any("fib")
    axis, kind = graph.pick(range(array.ndim)), graph.pick(["Gather", "GatherElements"])
    shape = graph.shape(graph.pick([0, 1, 2])) if kind == "Gather" else array.shape
    values = graph.random.integers(-array.shape[axis], array.shape[axis], shape)
    graph.node(kind, name, graph.new(shape, np.int64, values=values), axis=axis)


def reduction(graph):
    name, array = graph.any(graph.pick("fffi"))
    kind = graph.pick(REDUCTIONS.split() if array.dtype.kind == "f" else ["Sum", "Max", "Min"])
    axes = graph.random.permutation(array.ndim)[: graph.pick([1, 1, 2])]
    since, keeps = 13 if kind == "Sum" else 18, graph.pick([0, 1])
    graph.with_integers(f"Reduce{kind}", name, since, "axes", axes, keepdims=keeps)


def along_an_axis(graph):
    name, array = graph.any()
    axis = graph.pick(range(-array.ndim, array.ndim))
    match graph.pick(["Softmax", "LogSoftmax", "ArgMax", "ArgMin", "CumSum", "TopK"]):
        case "CumSum":
            flags = {key: graph.pick([0, 1]) for key in ("exclusive", "reverse")}
            graph.node("CumSum", name, graph.parameter(axis), **flags)
        case "TopK":
            count = graph.parameter([graph.pick(range(array.shape[axis])) + 1])
            graph.node("TopK", name, count, outputs=2, axis=axis, largest=graph.pick([0, 1]))
        case kind:
            graph.node(kind, name, axis=axis)


def convolution(graph):
    name, array = graph.any(ranks=[3, 4, 5])
    rank, size, columns = array.ndim - 2, graph.pick([1, 3]), graph.pick([1, 3, 4])
    shape = (columns, array.shape[1], *[size] * rank)
    weights = graph.new(shape, values=graph.random.normal(0, math.prod(shape[1:]) ** -0.5, shape))
    graph.node("Conv", name, weights, graph.new([columns]), pads=[size // 2] * 2 * rank)


def product(graph):
    name, array = graph.any()
    batch = [n if graph.chance(0.7) else 1 for n in array.shape[:-2]][graph.pick([0, 0, 1, 9]) :]
    if graph.chance(0.3) and array.ndim > 1:
        graph.node("MatMul", name, _swapped(graph, name))
    elif graph.chance(0.7) or array.ndim < 2:
        graph.node("MatMul", name, graph.new([*batch, array.shape[-1], *graph.shape(1)]))
    else:
        graph.node("MatMul", graph.new([*batch, *graph.shape(1), array.shape[-2]]), name)


def einsum(graph):
    name, array = graph.any(ranks=range(1, 5))
    sizes = dict(zip("abcdef", array.shape + graph.shape(6 - array.ndim), strict=True))
    left, right = "abcd"[: array.ndim], "".join(graph.random.permutation([*sizes])[:3])
    result = "".join(
        x for x in graph.random.permutation(sorted({*left, *right})) if graph.chance(0.6)
    )
    other = graph.new([sizes[letter] for letter in right])
    graph.node("Einsum", name, other, since=12, equation=f"{left},{right}->{result}")


def _swapped(graph, name):
    *batch, rows, columns = range(graph.arrays[name].ndim)
    return graph.node("Transpose", name, perm=[*batch, columns, rows])


def attention(graph):
    """Anything may come between its parts, and read them."""
    query, array = graph.any(ranks=range(2, 6))
    key = (
        query
        if graph.chance(0.5)
        else graph.new([*array.shape[:-2], *graph.shape(1), array.shape[-1]])
    )
    scores = graph.node("MatMul", query, _swapped(graph, key))
    shape = graph.arrays[scores].shape
    for _ in range(graph.pick([0, 1, 2, 3])):
        graph.pick([scaling, binary, binary, choice, unary, reshape, transpose])(graph)
    last = graph.nodes[-1].output[0]
    if graph.arrays[last].size == math.prod(shape) and graph.arrays[last].dtype.kind == "f":
        scores = graph.node("Reshape", last, graph.parameter(shape))
    weights = graph.node("Softmax", scores, axis=graph.pick([-1, -1, -1, -2]))
    value = (
        key
        if graph.chance(0.5)
        else graph.new(
            [shape[-1], 3] if graph.chance(0.1) else [*shape[:-2], shape[-1], *graph.shape(1)]
        )
    )
    if graph.chance(0.7):
        graph.node("MatMul", weights, value)
    else:
        graph.node("MatMul", _swapped(graph, value), _swapped(graph, weights))


def spelt_norm(graph):
    name, array = graph.any()
    axes, others = ([graph.pick(range(array.ndim))] for _ in range(2))

    def mean(value, axes):
        return graph.with_integers("ReduceMean", value, 18, "axes", axes)

    centred = graph.node("Sub", name, mean(name, axes)) if graph.chance(0.7) else name
    variance = mean(graph.node("Mul", centred, centred), axes if graph.chance(0.8) else others)
    deviation = graph.node("Sqrt", graph.node("Add", variance, graph.parameter(0.1, np.float32)))
    graph.node("Div", graph.pick([centred, centred, name]), deviation)


def spelt_gelu(graph):
    name, _ = graph.any()
    root, one, half = (
        graph.parameter(graph.pick([x, x, x, 1.1 * x]), np.float32) for x in (2**0.5, 1, 0.5)
    )
    gate = graph.node("Add", graph.node("Erf", graph.node("Div", name, root)), one)
    first, second, third = graph.random.permutation([name, gate, half]).tolist()
    graph.node("Mul", graph.node("Mul", first, second), third)


KINDS = [
    *(unary, binary, binary, scaling, choice, cast, reduction, along_an_axis),
    *(transpose, transpose, reshape, reshape, reshape_like, strided_slice, split_or_concat),
    *(
        repeat,
        pad,
        gather,
        convolution,
        product,
        product,
        einsum,
        attention,
        spelt_norm,
        spelt_gelu,
    ),
]
