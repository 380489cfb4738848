"""What Dawn makes of other vendors' matrix units: their configurations, and shaders for them."""

import re
from dataclasses import replace

import pytest

import wgpu_ops as ops
from tests.layer_cases import A, case, check
from tests.matrix_shapes import SHAPES, device_with
from tests.shader_variants import MATRIX_KERNELS, matrix_plans, shaders_of
from tests.support import running_only
from wgpu_backend.adapter import MatrixShape
from wgpu_ops.core.templates import render

pytestmark = pytest.mark.dawn

INTEGERS = [("u8", "u32"), ("i8", "i32")]
HALVES = [("f16", "f16"), ("f16", "f32")]


def offered(types, sides, sizes):
    keys = "component_type", "result_component_type", "m", "n", "k"
    keys += "min_subgroup_size", "max_subgroup_size"
    return [
        dict(zip(keys, (*pair, *each, *sizes), strict=True)) for pair in types for each in sides
    ]


NVIDIA = offered(HALVES, [(16, 8, 8), (16, 16, 16), (16, 8, 16)], (32, 32))
NVIDIA += offered(INTEGERS, [(16, 16, 32), (16, 8, 32), (8, 8, 32)], (32, 32))
AMD = offered(HALVES + INTEGERS, [(16, 16, 16)], (32, 64))
INTEL = offered(HALVES, [(8, 16, 16)], (16, 32)) + offered(INTEGERS, [(8, 16, 32)], (16, 32))
APPLE = offered([("f32", "f32"), ("f16", "f16")], [(8, 8, 8)], (32, 32))


@pytest.mark.parametrize(
    ("configurations", "can_pin", "expected"),
    [
        pytest.param(NVIDIA, True, SHAPES["nvidia"], id="nvidia"),
        pytest.param(NVIDIA, False, SHAPES["nvidia"], id="nvidia, which needs no pin"),
        pytest.param(AMD, True, SHAPES["amd"], id="amd"),
        pytest.param(AMD, False, None, id="amd without a pin"),
        pytest.param(INTEL, True, SHAPES["intel"], id="intel"),
        pytest.param(INTEL, False, None, id="intel without a pin"),
        pytest.param(APPLE, False, SHAPES["apple"], id="apple"),
        pytest.param(APPLE[1:], True, None, id="only float16 sums"),
        pytest.param(offered(HALVES, [(4, 8, 8)], (16, 16)), True, None, id="too small"),
        pytest.param([], True, None, id="none"),
        pytest.param(
            offered([("f32", "f32")], [(16, 16, 16)], (8, 8))
            + offered(HALVES, [(8, 8, 8)], (8, 8)),
            True,
            MatrixShape(8, 8, 8, 8),
            id="float16 before a larger shape",
        ),
    ],
)
def test_the_best_shape_of_those_offered(configurations, can_pin, expected):
    # Importing it needs the extra.
    from wgpu_backend.runtimes.dawn import best_matrix_shape

    assert best_matrix_shape(configurations, can_pin) == expected


def complaint_about(device, wgsl):
    """Only make a module. A pipeline would need the units themselves."""
    connection = device._manager.connection
    try:
        with connection._checked():
            connection._create_shader_module("matrices", wgsl)
    except ops.DeviceError as error:
        return str(error)
    return None


@pytest.mark.parametrize("vendor", SHAPES)
def test_tint_accepts_every_kernel_at_a_vendors_shape(device, vendor):
    shape = SHAPES[vendor]
    shaders = [x for x in shaders_of(matrix_plans(shape)) if x.template in MATRIX_KERNELS]
    lacking = {"conv/matrix_stem.wgsl"} if shape.operands == "f32" else set()
    assert {shader.template for shader in shaders} == MATRIX_KERNELS - lacking
    for shader in shaders:
        wgsl = render(shader).wgsl
        assert f"subgroup_matrix_left<{shape.operands}, {shape.depth}, {shape.rows}>" in wgsl
        assert (f"@subgroup_size({shape.threads})" in wgsl) == shape.is_pinned
        assert complaint_about(device, wgsl) is None, shader.template


def test_matrices_that_do_not_multiply_are_noticed(device):
    shader = next(
        x for x in shaders_of(matrix_plans(SHAPES["intel"])) if x.template in MATRIX_KERNELS
    )
    turned = re.sub("left<f16, 16, 8>", "left<f16, 8, 16>", render(shader).wgsl)
    assert "subgroupMatrixMultiplyAccumulate" in complaint_about(device, turned)


def test_a_pinned_subgroup_size_gives_the_right_answer():
    device = device_with("own")
    pinned = device._target.matrix_shape._replace(is_pinned=True)
    device._target = replace(device._target, matrix_shape=pinned)
    with running_only("matrix_product.wgsl") as shaders:
        check(case("matmul", A(2, 37, 20), A(2, 20, 44)), "float16", device)
    assert "@subgroup_size(" in render(shaders[0]).wgsl
