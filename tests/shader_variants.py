"""Write the shaders of the pairwise tests as plain WGSL, and validate them: `make shaders`."""

import itertools
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

import wgpu_ops as ops
from benchmarks.workloads.conv import CONVOLUTIONS, NARROW, NEIGHBOURS
from tests.conv_cases import (
    ALL_FAMILIES,
    DEEP,
    FAMILIES,
    FAST,
    FAST_STRIPS,
    FORCED,
    OTHER_TYPES,
    PLANAR,
    QUANTISED,
    SLICEABLE,
    STEM,
    case,
    problem_of,
    quantised_operands,
)
from tests.layer_cases import CASES as LAYERS
from tests.layer_cases import SHARED_OUT
from tests.pad_cases import MODES
from tests.scatter_cases import DTYPES, FUNCTIONS
from tests.support import ROOT, dispatches, setting_up_every_call
from wgpu_backend.limits import Limits
from wgpu_ops.conv.families.matrices import Blocks, MatrixStemTile, SubgroupTile
from wgpu_ops.conv.families.matrix_patch import MatrixPatchTile
from wgpu_ops.conv.planning.convolution import plan_convolution
from wgpu_ops.conv.schemes.split_k import SplitK
from wgpu_ops.conv.schemes.winograd import Winograd
from wgpu_ops.conv.tuning.costs import WINOGRAD_PATCH_SPEEDS
from wgpu_ops.core.op import Op
from wgpu_ops.core.plan import Fault, PlanBuilder, Target
from wgpu_ops.core.templates import plain_wgsl, render
from wgpu_ops.graph.labels import check_labels
from wgpu_ops.kernels.activation import DEFAULTS
from wgpu_ops.kernels.elementwise import RESULT, ElementwiseOp
from wgpu_ops.kernels.expression import SIGNATURES, SRC, Expression
from wgpu_ops.kernels.running_sum import RunningSumOp
from wgpu_ops.kernels.sorting import TopPositionsOp
from wgpu_ops.kernels.statistics import ReduceOp
from wgpu_ops.kernels.windows import Filter, Window
from wgpu_ops.labelling.interface import check_label
from wgpu_ops.layers.attention import AttentionInfo, check_attention
from wgpu_ops.layers.elementwise import check_cast
from wgpu_ops.layers.layer_norm import check_layer_norm
from wgpu_ops.layers.matmul import check_matmul
from wgpu_ops.layers.quantization import check_dequantize, check_quantize
from wgpu_ops.layers.reductions import check_softmax
from wgpu_ops.layers.resampling import check_resampling, labelling, sampling
from wgpu_ops.layers.windowed import WindowOp
from wgpu_ops.scans.operators import BlendOp, CutOp, WindowInTile
from wgpu_ops.scattering.check import check_scatter

MAIN = re.compile(r"^(fn main\(\)|\{\{ (matrix_)?entry_point).*\{$", re.MULTILINE)
KERNELS = {
    path.relative_to(ROOT / "shaders").as_posix()
    for path in ROOT.glob("shaders/**/*.wgsl")
    if MAIN.search(path.read_text("utf-8"))
}
# Planned only with matrix units. See `matrix_plans`, and tests/core/test_matrix_dialect.py.
MATRIX_KERNELS = {
    "attention/matrices.wgsl",
    "conv/matrices.wgsl",
    "conv/matrix_patch.wgsl",
    "conv/matrix_stem.wgsl",
    "matrix_product.wgsl",
}
# Those, and the ones that are planned only with float atomics.
NATIVE_KERNELS = MATRIX_KERNELS | {"scatter/bucket_fill.wgsl", "scatter/bucket_fold.wgsl"}
SMALL = Target(Limits(max_storage_buffer_binding_size=1024))


def convolution_plans(features):
    resumed = [case((1, 5, 5, 4), 3, columns) for columns in (4, 5)]
    variants = [(*forced, Limits()) for forced in FORCED]
    variants += [(t, each, Limits(max_loop_iterations=64)) for t in FAMILIES for each in resumed]
    variants += [(tile, each, Limits()) for tile in ALL_FAMILIES for each in OTHER_TYPES]
    variants += [(FAMILIES[0], case((1, 3, 3, 4), 1, 4, activation=a), Limits()) for a in DEFAULTS]
    variants += [(Winograd(FAMILIES[0]), each, Limits()) for each in FAST]
    variants += [(Winograd(FAMILIES[0], True), each, Limits()) for each in DEEP]
    variants += [(t, each, Limits()) for t in WINOGRAD_PATCH_SPEEDS for each in FAST_STRIPS[::2]]
    variants += [(SplitK(FAMILIES[0], 2), each, Limits()) for each in SLICEABLE]
    variants += [(tile, PLANAR[0], Limits()) for tile in ALL_FAMILIES]
    for tile, each, limits in variants:
        yield plan_for(tile, each, each.arrays(), {}, Target(limits, features=features))
    for tile, each in itertools.product([*ALL_FAMILIES, STEM], QUANTISED):
        operands, dst = quantised_operands(each, ops.default_device())
        for activation in (None, "tanh"):
            options = {"dst_quantization": dst, "activation": activation}
            yield plan_for(tile, each, operands, options, Target(features=features))


def plan_for(tile, each, operands, options, target):
    infos = {
        name: getattr(data, "info", None) or ops.TensorInfo(data.shape, data.dtype)
        for name, data in zip(("src", "weights", "bias"), operands, strict=True)
        if data is not None
    }
    op = each.operator._checker(infos, ops.ConvInfo(**{**each.options, **options}))
    return plan_on(tile, op, target)


def plan_on(kernel, op, target):
    builder = PlanBuilder(target)
    plan_convolution(builder, op, lambda *_: kernel)
    return builder.plan


def pad_plans():
    shapes = [((9, 700), "u1"), ((700, 3), "i2"), ((5, 9, 70), "f4"), ((99, 9), "c16")]
    for mode, (shape, dtype), target in itertools.product(MODES, shapes, (Target(), SMALL)):
        problem = ops.Pad._checker({"src": ops.TensorInfo(shape, dtype)}, ops.PadInfo(4, mode))
        yield problem.plan_for(target)


def scatter_plans(features):
    layouts = [((37,), (), "u1"), ((9000, 12), (12,), "i8")]
    rows = {"src": ((99, 64), "f4"), "updates": ((300, 64), "f4"), "indices": (300, "i4")}
    infos = {name: ops.TensorInfo(*each) for name, each in rows.items()}
    problem = ops.Scatter._checker(infos, ops.ScatterInfo("add", deterministic=False))
    yield problem.plan_for(Target(features=features))
    for dtype, (block, group) in itertools.product(("f2", "f4"), [((), 30), ((131,), 0)]):
        shapes = {"src": (99, *block), "updates": (300, *block)}
        infos |= {name: ops.TensorInfo(shape, dtype) for name, shape in shapes.items()}
        problem = replace(check_scatter(infos, ops.ScatterInfo("add")), group_tuples=group)
        yield problem.plan_for(Target(features=features))
    for function, dtype, (shape, block, index_dtype), is_ordered in itertools.product(
        FUNCTIONS, DTYPES, layouts, (True, False)
    ):
        infos = {
            "src": ops.TensorInfo(shape, dtype),
            "updates": ops.TensorInfo((50, *block), dtype),
            "indices": ops.TensorInfo(50, index_dtype),
        }
        info = ops.ScatterInfo(function, negative="wrap", deterministic=is_ordered)
        limits = Limits() if is_ordered else Limits(max_storage_buffer_binding_size=2**16)
        target = Target(limits, features=features)
        yield check_scatter(infos, info).plan_for(target)


def label_plans():
    for dtype in "?", "u1", "i2", "i4", "u8":
        yield check_label({"array": ops.TensorInfo((3, 4, 5), dtype)}, 1).plan_for(Target())


def quantisation_plans():
    levels = [ops.Quantization(0.5, 1), ops.Quantization([1, 2, 3], axis=0)]
    for each, dtype, real in itertools.product(levels, ("int8", "uint8"), ("float32", "float16")):
        src, dst = ops.TensorInfo((3, 5), real), ops.TensorInfo((3, 5), dtype, each)
        yield check_quantize({"src": src}, (each, dtype)).plan_for(Target())
        yield check_dequantize({"src": dst}, None).plan_for(Target())


def layer_plans(features):
    tight = Target(Limits(max_loop_iterations=64))
    for each, (dtype, target) in itertools.product(
        [*LAYERS, *SHARED_OUT], [("f4", Target()), ("f2", tight)]
    ):
        with mock.patch.object(Op, "run", lambda op, *_: op), setting_up_every_call():
            op = each.call(getattr(ops, each.function), dtype, ops.Tensor.from_numpy)
        yield op.plan_for(target)
        if dtype == "f2" and each.options.get("layout", "").startswith("NC"):
            yield op.plan_for(replace(target, features=features))  # which stores single halves


def expression_plans():
    """Each function in each type, and an epilogue with operands in each family."""
    dtypes = {"f": "f4", "i": "i4", "?": "?"}
    for function, signatures in SIGNATURES.items():
        for kinds, result in (each.split("->") for each in signatures):
            infos = {f"x{n}": ops.TensorInfo(4, dtypes[kind]) for n, kind in enumerate(kinds)}
            first, *others = (Expression.input(name, info.dtype) for name, info in infos.items())
            dst = ops.TensorInfo(4, dtypes[result])
            yield ElementwiseOp(infos, dst, first.apply(function, *others)).plan_for(Target())
    epilogue = (RESULT * Expression.input("list") + Expression.input("residual")).apply("relu")
    for tile, layer in zip(ALL_FAMILIES, itertools.cycle(OTHER_TYPES)):
        op = problem_of(layer)
        operands = {"list": ops.TensorInfo(layer.columns, op.dst.dtype), "residual": op.dst}
        yield plan_on(tile, replace(op, inputs=op.inputs | operands, epilogue=epilogue), Target())


def neighbour_plans():
    """A prologue and gathered moments, in each kernel that has them."""
    table = Expression.input("table 0")
    prologue = ((SRC - table) * Expression.input("table 1")).apply("leaky_relu", 0.01)
    tables = {"table 0": ops.TensorInfo((2, 2), "f4"), "table 1": ops.TensorInfo((1, 8), "f2")}
    gemm, _, registers = FAMILIES
    for dtype, (kernel, taps) in itertools.product(
        ("f4", "f2"), [(Winograd(gemm), 3), (Winograd(gemm, True), 3), (gemm, 1), (registers, 1)]
    ):
        op = problem_of(case((2, 5, 9, 9, 8), taps, 12, dtype=dtype, fast_math=True))
        fused = {"prologue": prologue, "gathered_groups": 3 if taps == 3 else 0}
        yield plan_on(kernel, replace(op, inputs=op.inputs | tables, **fused), Target())


def row_plans(target):
    """Rows that are normalised in one pass: the shortest, a transformer's, and the longest."""
    for length, dtype in itertools.product((4, 768, 1003, 16_384), ("f4", "f2")):
        src, row = ops.TensorInfo((9, length), dtype), ops.TensorInfo(length, dtype)
        infos = {"src": src, "weight": row, "bias": row}
        yield check_layer_norm(infos, (length, 1e-5)).plan_for(target)
        yield check_softmax({"src": src}, None).plan_for(target)


def matrix_plans(shape):
    """Each kernel for matrix units of this shape, with and without what it can take over."""
    target = Target(features=frozenset({"shader-f16"}), matrix_shape=shape)
    dtype = "f4" if shape.operands == "f32" else "f2"
    operands = dict.fromkeys(("query", "key", "value"), ops.TensorInfo((2, 20, 8), dtype))
    yield check_attention(operands, AttentionInfo(True, None, False)).plan_for(target)
    operands = dict.fromkeys(("src", "other"), ops.TensorInfo((2, 20, 20), dtype))
    yield check_matmul(operands, None).plan_for(target)
    table = {"table 0": ops.TensorInfo((1, 8), "f4")}
    pointwise = problem_of(case((1, 9, 9, 8), 1, 12, dtype=dtype))
    prologue = SRC - Expression.input("table 0")
    fused = replace(pointwise, inputs=pointwise.inputs | table, prologue=prologue)
    first = problem_of(case((1, 9, 9, 3), (1, 2), 12, dtype=dtype))
    for family, op in [
        (SubgroupTile, replace(fused, dst_is_planar=True)),
        (MatrixPatchTile, replace(fused, gathered_groups=3)),
        (MatrixStemTile, first),
    ]:
        tile = family.of(Blocks(2, 1, 4, 2, steps=1), shape)
        if tile.suits(op, target.limits):
            yield plan_on(tile, op, target)


def model_plans():
    """Of the kernels that only models use, and of those that a large problem would choose."""
    for wanted in 2, 9:
        rows, found = (ops.TensorInfo((3, length), "i4") for length in (70, wanted))
        yield TopPositionsOp({"src": rows}, found).plan_for(Target())
    for function, dtype in itertools.product(("product", "argmin"), ("f4", "i4")):
        dst = ops.TensorInfo((3, 1), "i4" if function == "argmin" else dtype)
        yield ReduceOp({"src": ops.TensorInfo((3, 9), dtype)}, dst, function, (1,)).plan_for(
            Target()
        )
    for length, inner, dtype in (5, 3, "f2"), (9001, 1, "f4"), (9001, 3, "i4"):
        info = ops.TensorInfo((2, length, inner), dtype)
        yield RunningSumOp({"src": info}, info).plan_for(Target())
    window = Filter.from_weights(np.arange(8).reshape(2, 4), np.ones((2, 4)), 9)
    yield WindowOp.of({"src": ops.TensorInfo((9, 4), "f2")}, "filter", 0, [window]).plan_for(
        Target()
    )
    yield check_cast({"src": ops.TensorInfo(5, "f8")}, "i8").plan_for(Target())
    for size in 512, 1024:
        matrices = dict.fromkeys(("src", "other"), ops.TensorInfo((4, size, size), "f4"))
        yield check_matmul(matrices, None).plan_for(Target())


def eight_bit_plans():
    """Of pooling on 8 bits, and of convolutions that give their int32 sums."""
    src = {"src": ops.TensorInfo((9, 4), "i1")}
    for function, dtype in ("max", "i1"), ("average", "f4"):
        op = WindowOp.of(src, function, 0, [Window(9, 7, 3)])
        yield replace(op, dst=ops.TensorInfo(op.dst.shape, dtype)).plan_for(Target())
    op = benchmark_op(next(layer for layer in NARROW if layer.dtype == "int8"))
    yield replace(op, dst=ops.TensorInfo(op.dst.shape, "i4")).plan_for(Target())


def scan_plans():
    members = (WindowInTile(0, (0, -1, 0, 2), (1, 3)), WindowInTile(1, (0, 0, 0, 0), ()))
    common = {"window": (1, 4, 4, 4), "members": members, "clears": True}
    for dtype in "u1", "f2", "f4":
        tile, batch = (ops.TensorInfo((n, 2, 4, 4, 4), dtype) for n in (1, 2))
        yield CutOp({"src": tile}, batch, **common).plan_for(Target())
    for dtype, channels in itertools.product(("f2", "f4"), (3, 4)):
        sums, totals = (ops.TensorInfo((1, 4, 4, 4, n), "f4") for n in (channels, 1))
        inputs = {"src": ops.TensorInfo((2, 4, 4, 4, channels), dtype), "totals": totals}
        yield BlendOp(
            inputs, sums, **common, gaussian_weights=(bytes(16),) * 3, least_weight=0
        ).plan_for(Target())
    scores = ops.TensorInfo((1, 4, 4, 3), "f4")
    for fault, regions in (Fault.NAN_SCORES, ()), (Fault.FLOAT16_SCORES, (1, 2, 3)):
        yield check_labels({"src": scores}, ("argmax", 3, fault)).plan_for(Target())
        samplings = [sampling(4, 7, 1)] * 2
        yield labelling(scores, samplings, np.dtype("u1"), regions, fault).plan_for(Target())
    for dtype, order in ("u1", 0), ("i8", 0), ("i2", 1), ("?", 1), ("f2", 3):
        infos = {"array": ops.TensorInfo((4, 5, 6), dtype)}
        yield check_resampling(infos, ((5, 3, 9), order)).plan_for(Target())


def benchmark_op(layer, fast_math=False):
    shapes = {
        "src": (layer.batch, *layer.size, layer.channels),
        "weights": (*[layer.kernel] * layer.rank, layer.channels // layer.groups, layer.columns),
    }
    levels = {}
    if layer.dtype == "int8":
        by_channel = ops.Quantization(range(1, layer.columns + 1), axis=-1)
        levels = {"src": ops.Quantization(1, -2), "weights": by_channel, "dst": ops.Quantization(1)}
    infos = {n: ops.TensorInfo(shape, layer.dtype, levels.get(n)) for n, shape in shapes.items()}
    options = {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")}
    info = ops.ConvInfo(**options, dst_quantization=levels.get("dst"), fast_math=fast_math)
    return (ops.DirectConv2d if layer.rank == 2 else ops.DirectConv3d)._checker(infos, info)


def benchmark_shaders(target):
    """Those that the built-in rule picks for the benchmark's layers."""
    target = replace(target, limits=replace(target.limits, max_buffer_size=2**31))
    layers = [benchmark_op(layer) for layer in (*CONVOLUTIONS, *NEIGHBOURS, *NARROW)]
    layers += [benchmark_op(layer, fast_math=True) for layer in CONVOLUTIONS]
    return shaders_of(op.plan_for(target) for op in layers)


def shaders_of(plans):
    return [*dict.fromkeys(step.shader for plan in plans for step in dispatches(plan))]


def variants(features):
    plans = [
        *convolution_plans(features),
        *pad_plans(),
        *scatter_plans(features),
        *label_plans(),
        *quantisation_plans(),
        *layer_plans(features),
        *expression_plans(),
        *neighbour_plans(),
        *model_plans(),
        *eight_bit_plans(),
        *scan_plans(),
    ]
    return shaders_of(plans)


def sources_of(shaders):
    """Each one's WGSL, with its template. The profiler's and the fault log's are in no plan."""
    rendered = {render(shader).wgsl: shader.template for shader in shaders}
    return rendered | {plain_wgsl(name): name for name in ("marker.wgsl", "take_faults.wgsl")}


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    naga = shutil.which("naga")
    shaders = variants(ops.default_device().features)
    for number, shader in enumerate(shaders):
        source = render(shader)
        path = folder / f"{number:03}_{shader.template.replace('/', '_')}"
        path.write_text(f"// {dict(shader.constants)}\n\n{source.wgsl}\n", encoding="utf-8")
        accesses = tuple(source.bindings.values())
        ops.default_device()._manager.pipeline(path.name, source.wgsl, accesses)
        for suffix in (".metal", ".hlsl") if naga else ():
            subprocess.run([naga, path, path.with_suffix(suffix)], check=True)
    compiler = "Dawn's Tint" if ops.default_device().adapter.runtime == "dawn" else "wgpu's naga"
    print(f"Wrote {len(shaders)} shaders to {folder}. {compiler} accepts them all.")
    print("Translated to Metal and HLSL." if naga else "Not translated: there is no naga command.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
