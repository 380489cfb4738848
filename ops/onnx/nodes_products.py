"""Matrix products, and what is made of them: Einsum, attention, and the Fourier transform."""

import math
import operator
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.tensor_info import TensorInfo
from ..graph.builder import GraphBuilder, Value
from ..kernels import formulas
from ..kernels.access import Access
from ..kernels.expression import Expression
from ..kernels.formulas import where
from ..kernels.normalize import NormalizeOp
from ..kernels.product import ProductOp
from ..layers.matmul import MatMulInfo, check_linear, check_matmul
from ..layers.reductions import MASKED_SOFTMAX, SoftmaxInfo, check_softmax
from .nodes_indexing import taken
from .nodes_reductions import reduced
from .rules import Options, lowers
from .values import alike, computed, joined, misfit, moved, positions, sliced

# The transform is a product with a matrix of this many rows and columns, at most.
MAX_DFT_LENGTH = 4096
# An operand of a contraction: a Value, and a label for each of its axes.
Labelled = tuple[Value, Sequence[str]]


def product(build: GraphBuilder, src: Value, other: Value) -> Value:
    """Return `src @ other`, by the rules of `numpy.matmul`."""
    if not (src.rank and other.rank and src.shape[-1] == other.shape[-min(other.rank, 2)]):
        raise ValidationError(f"the shapes {src.shape} and {other.shape} make no matrix product.")
    if other.rank == 2 or (other.constant is not None and math.prod(other.shape[:-2]) == 1):
        return _by_one_matrix(build, src, other)
    batch = [f"batch {number}" for number in range(max(src.rank, other.rank, 2) - 2)]
    left, right = [*batch, "row", "term"][-src.rank :], [*batch, "term", "column"][-other.rank :]
    left, right = (own if len(own) > 1 else ["term"] for own in (left, right))
    labels = [each for each in (*batch, "row", "column") if each in left or each in right]
    # Attention's values lie with their heads side by side, and the next layer wants its result so.
    stored = [right[axis].replace("term", "row") for axis in other.order]
    is_alike = sorted(stored) == sorted(labels) and stored[-1] == "column"
    result = _contracted(build, (src, left), (other, right), stored if is_alike else labels)
    return result.transposed([*map(stored.index, labels)]) if is_alike else result


def _by_one_matrix(build: GraphBuilder, src: Value, matrix: Value) -> Value:
    """On a convolution's kernels. The rows stay in whatever order they lie."""
    if matrix.rank == 1:
        return build.reshape(
            product(build, src, build.reshape(matrix, (*matrix.shape, 1))), src.shape[:-1]
        )
    src = build.reshape(src, (1,) * (matrix.rank - src.rank - (src.rank == 1)) + src.shape)
    matrix = build.reshape(matrix, matrix.shape[-2:])
    if matrix.constant is not None:  # Weights end what a Cast to float32 has begun.
        src = build.cast(src, build.precision)
    src, matrix = alike(build, src, matrix)
    order = (*(axis for axis in src.order if axis != src.rank - 1), src.rank - 1)
    checker, name = (check_matmul, "other") if matrix.order == (0, 1) else (check_linear, "weight")
    operands = {"src": build.in_order(src, order), name: matrix.ref}
    return Value(build.call(checker, MatMulInfo(), **operands), order)


def _contracted(
    build: GraphBuilder, left: Labelled, right: Labelled, labels: Sequence[str]
) -> Value:
    """Multiply two operands, and sum over the labels that both have and the result lacks."""
    sizes: dict[str, int] = {}
    for value, own in left, right:
        for label, size in zip(own, value.shape, strict=True):
            if size != 1 and sizes.get(label, 1) not in (1, size):
                raise misfit([left[0], right[0]], "do not broadcast")
            sizes[label] = size if size != 1 else sizes.get(label, 1)
    terms = [label for label in left[1] if label not in labels]
    shape, operands = [sizes[label] for label in labels], []
    for value, own in zip(alike(build, left[0], right[0]), (left[1], right[1]), strict=True):
        kept = [label for label in own if label in labels]
        value = value.transposed([*map(own.index, (*kept, *terms))])
        # Terms that do not lie evenly are copied here.
        value = build.reshape(
            value, (*value.shape[: len(kept)], math.prod(value.shape[len(kept) :]))
        )
        strides = dict(zip(kept, value.strides, strict=False))
        along = [*(strides.get(label, 0) for label in labels), value.strides[-1]]
        operands.append(
            (value.ref, Access.of((*shape, math.prod(map(sizes.__getitem__, terms))), along))
        )
    (src, of_src), (other, of_other) = operands
    infos, dst = {"src": src.info, "other": other.info}, TensorInfo(shape, src.info.dtype)
    op = ProductOp(infos, dst, (of_src, of_other), name="MatMul")
    return Value.plain(build.add(op, src=src, other=other))


@lowers("MatMul")
def matmul(build: GraphBuilder, _: Options, src: Value, other: Value) -> Value:
    return product(build, src, other)


@lowers("Gemm")
def gemm(
    build: GraphBuilder, options: Options, src: Value, other: Value, addend: Value | None = None
) -> Value:
    """Constant factors and addends are folded into the weights and the bias later."""

    def scaled(value: Value, factor: float) -> Value:
        if factor == 1:
            return value
        if value.constant is not None:
            return build.constant(value.constant.astype(np.float32) * factor)
        return computed(build, lambda x: x * factor, value)

    src = moved(src, -1, -2) if options["transA"] and src.rank > 1 else src
    other = moved(other, -1, -2) if options["transB"] else other
    result = scaled(product(build, src, other), options["alpha"])
    if addend is None or options["beta"] == 0:
        return result
    return computed(build, operator.add, result, scaled(addend, options["beta"]))


@lowers("Einsum")
def einsum(build: GraphBuilder, options: Options, *values: Value) -> Value:
    """The operands are multiplied in their order."""
    *all_labels, wanted = _labels_of(options["equation"], [value.rank for value in values])
    operands = [_diagonal(build, each) for each in zip(values, all_labels, strict=True)]

    def summed(operand: Labelled, needed: set[str]) -> Labelled:
        value, own = operand
        axes = [axis for axis, label in enumerate(own) if label not in needed]
        kept = [axis for axis in range(value.rank) if axis not in axes]
        value = reduced(build, "sum", value, axes) if axes else value
        return build.reshape(value, [value.shape[a] for a in kept]), [own[a] for a in kept]

    def long_labels(operand: Labelled) -> set[str]:
        return {
            label for label, size in zip(operand[1], operand[0].shape, strict=True) if size != 1
        }

    result = operands[0]
    for number, operand in enumerate(operands[1:], 2):
        later = {*wanted, *(label for _, own in operands[number:] for label in own)}
        needed = later | (long_labels(result) & long_labels(operand))
        left, right = summed(result, needed), summed(operand, needed)
        labels = [
            each
            for each in dict.fromkeys((*wanted, *left[1], *right[1]))
            if each in later and each in (*left[1], *right[1])
        ]
        result = _contracted(build, left, right, labels), labels
    value, own = summed(result, {*wanted})
    return value.transposed([*map(own.index, wanted)])


def _labels_of(equation: str, ranks: Sequence[int]) -> list[list[str]]:
    """Return those of each operand and then of the result. An ellipsis's are numbers."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    parts = [part.partition("...") for part in given.split(",")]
    spare = [
        rank - len(before + after) for rank, (before, _, after) in zip(ranks, parts, strict=True)
    ]
    if any(n < 0 or (n and not dots) for n, (_, dots, _) in zip(spare, parts, strict=True)):
        raise ValidationError(f"the equation {equation!r} does not suit operands of {ranks} axes.")
    if not arrow:
        counts = Counter(letter for letter in given if letter in string.ascii_letters)
        result = "..." + "".join(sorted(letter for letter, n in counts.items() if n == 1))
    parts, spare = [*parts, result.partition("...")], [*spare, max(spare) * ("..." in result)]
    return [
        [*before, *map(str, range(-count, 0)), *after]
        for (before, _, after), count in zip(parts, spare, strict=True)
    ]


def _diagonal(build: GraphBuilder, operand: Labelled) -> Labelled:
    """Of the axes that have one label."""
    value, labels = operand[0], [*operand[1]]
    while twice := [label for label in labels if labels.count(label) > 1]:
        first, second = [axis for axis, label in enumerate(labels) if label == twice[0]][:2]
        others = [axis for axis in range(value.rank) if axis not in (first, second)]
        value, size = value.transposed([*others, first, second]), value.shape[first]
        value = build.reshape(value, (*value.shape[:-2], size * size))
        value = sliced(build, value, {-1: slice(None, None, size + 1)})
        labels = [*(labels[axis] for axis in others), twice[0]]
    return value, labels


@lowers("Attention", has_many_outputs=True)
def attention(
    build: GraphBuilder,
    options: Options,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_counts: Value | None = None,
) -> list[Value]:
    """It is spelt out here, and then fused as any other spelling is."""
    has_heads = query.rank == 4
    if not has_heads:
        query = _with_heads(build, query, options.get("q_num_heads"))
        key, value = (_with_heads(build, x, options.get("kv_num_heads")) for x in (key, value))
    if past_key and past_value:
        key, value = joined(build, [past_key, key], 2), joined(build, [past_value, value], 2)
    (batch, heads, queries, depth), groups = query.shape, key.shape[1]

    def by_group(left: Value, right: Value) -> Value:
        left = build.reshape(left, (batch, groups, heads // groups, *left.shape[2:]))
        result = product(build, left, build.reshape(right, (batch, groups, 1, *right.shape[2:])))
        return build.reshape(result, (batch, heads, *result.shape[3:]))

    scale, cap = options.get("scale", depth**-0.5), options["softcap"]
    scaled = computed(build, lambda x: x * scale, by_group(query, moved(key, -1, -2)))
    capped = computed(build, lambda x: formulas.tanh(x / cap) * cap, scaled) if cap > 0 else scaled
    scores = _masked(build, capped, mask) if mask else capped
    own = positions(build, scores.shape, 2)
    if key_counts:
        key_counts = computed(build, lambda n: n, build.reshape(key_counts, (batch, 1, 1, 1)))
        own = computed(build, lambda x, n: x + n - queries, own, key_counts)
        scores = _within(build, scores, key_counts, -math.inf, -1)
    elif past_key:
        own = build.constant(np.arange(queries, dtype=np.int32)[:, None] + past_key.shape[2])
    before, after = (
        n if n >= 0 else math.inf
        for n in (options.get(f"{side}_window_size", -1) for side in ("left", "right"))
    )
    scores = _within(build, scores, own, -before, 0 if options["is_causal"] else after)
    softmax = check_softmax({"src": scores.ref.info}, SoftmaxInfo(scores.stored_axis(-1)))
    assert isinstance(softmax, NormalizeOp)
    if mask or key_counts or before < math.inf:  # A row may have no key.
        softmax = replace(softmax, expression=MASKED_SOFTMAX)
    weights = Value(build.add(softmax, src=scores.ref), scores.order)
    result = by_group(weights, value)
    if not has_heads:
        result = build.reshape(moved(result, 1, 2), (batch, queries, heads * value.shape[-1]))
    return [result, key, value, (scaled, capped, scores, weights)[options["qk_matmul_output_mode"]]]


def _with_heads(build: GraphBuilder, value: Value, heads: int | None) -> Value:
    if not heads or value.rank != 3:
        raise ValidationError(f"the shape {value.shape} needs four axes, or a number of heads.")
    return moved(build.reshape(value, (*value.shape[:2], heads, value.shape[2] // heads)), 2, 1)


def _masked(build: GraphBuilder, scores: Value, mask: Value) -> Value:
    """The keys past the end of a mask are masked."""
    is_bool = mask.dtype == bool
    if (missing := scores.shape[-1] - mask.shape[-1]) > 0 and mask.shape[-1] > 1:
        rest = np.full((*mask.shape[:-1], missing), False if is_bool else -np.inf)
        mask = joined(build, [mask, build.constant(rest)], -1)
    formula = (lambda x, keep: _hidden(x, keep.apply("not"))) if is_bool else operator.add
    return computed(build, formula, scores, mask)


def _hidden(score: Expression, is_masked: Expression) -> Expression:
    """Return -∞ where a score is masked. ONNX adds its masks, so a NaN stays."""
    return where(is_masked.apply("and", score.apply("is_nan").apply("not")), -math.inf, score)


def _within(build: GraphBuilder, scores: Value, own: Value, first: float, last: float) -> Value:
    """Mask the keys that lie before `own + first`, or after `own + last`."""

    def formula(x: Expression, key: Expression, at: Expression) -> Expression:
        x = x if math.isinf(first) else _hidden(x, key.apply("less", at + first))
        return x if math.isinf(last) else _hidden(x, formulas.greater(key, at + last))

    if math.isinf(first) and math.isinf(last):
        return scores
    return computed(build, formula, scores, positions(build, scores.shape, -1), own)


@lowers("RotaryEmbedding")
def rotary_embedding(
    build: GraphBuilder,
    options: Options,
    src: Value,
    cos: Value,
    sin: Value,
    at: Value | None = None,
) -> Value:
    x = src if src.rank == 4 else _with_heads(build, src, options.get("num_heads"))
    turned = options["rotary_embedding_dim"] or x.shape[-1]
    cos, sin = (taken(build, each, at, 0) if at else each for each in (cos, sin))
    cos, sin = (build.reshape(each, (each.shape[0], 1, *each.shape[1:])) for each in (cos, sin))
    is_paired = options["interleaved"]
    halves = (
        (slice(0, turned, 2), slice(1, turned, 2))
        if is_paired
        else (slice(turned // 2), slice(turned // 2, turned))
    )
    operands = *(sliced(build, x, {-1: half}) for half in halves), cos, sin
    parts = [
        computed(build, lambda a, b, c, s: a * c - b * s, *operands),
        computed(build, lambda a, b, c, s: a * s + b * c, *operands),
    ]
    if is_paired:
        pairs = joined(build, [build.reshape(each, (*each.shape, 1)) for each in parts], -1)
        parts = [build.reshape(pairs, (*x.shape[:-1], turned))]
    result = joined(build, [*parts, sliced(build, x, {-1: slice(turned, None)})], -1)
    return result if src.rank == 4 else build.reshape(moved(result, 1, 2), src.shape)


@lowers("DFT", parameters={1: "dft_length", 2: "axis"})
def fourier_transform(build: GraphBuilder, options: Options, src: Value) -> Value:
    """The last axis has the real part, and perhaps the imaginary one."""
    axis, is_inverse = src.axis(options.number("axis", -2)), options["inverse"]
    size, parts = src.shape[axis], src.shape[-1]
    is_to_real = is_inverse and options["onesided"]
    length = options.number("dft_length", 2 * (size - 1) if is_to_real else size)
    if max(size, length) > MAX_DFT_LENGTH:
        raise ValidationError(
            f"its length is {max(size, length):,}; the most is {MAX_DFT_LENGTH:,}."
        )
    basis = np.eye(size)[:, None] * np.array([1, 1j])[:parts, None]
    transform = np.fft.irfft if is_to_real else np.fft.ifft if is_inverse else np.fft.fft
    spectra = transform(basis, length)
    spectra = spectra[..., : length // 2 + 1] if options["onesided"] and not is_inverse else spectra
    matrix = np.stack([spectra] if is_to_real else [spectra.real, spectra.imag], -1)
    rows = moved(src, axis, -2)
    flat = build.reshape(rows, (*rows.shape[:-2], size * parts))
    result = product(
        build, flat, build.constant(matrix.reshape(size * parts, -1).astype(np.float32))
    )
    return moved(build.reshape(result, rows.shape[:-2] + matrix.shape[2:]), -2, axis)
