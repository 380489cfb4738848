"""Translates every shader to Metal's language: `make test-metal`.

The translator is naga 30.1.0, as built for npm's naga-wasm. That is one version after the naga in
wgpu. No compiler for Metal exists outside macOS, so the translations are not compiled. naga lacks
Dawn's dialect for matrix units, so their kernels are translated in the emulated form.
"""

import json
import subprocess

import pytest

from tests.matrix_shapes import EMULATED
from tests.shader_variants import (
    KERNELS,
    benchmark_shaders,
    matrix_plans,
    shaders_of,
    sources_of,
    variants,
)
from tests.support import ROOT
from wgpu_backend.adapter import OPTIONAL_FEATURES
from wgpu_backend.tally import TICK_SOURCE
from wgpu_ops.core.plan import Target

FEATURES = OPTIONAL_FEATURES - {"subgroup-matrix"}
# naga's WGSL has float64, and Metal has none.
PLANTED = """
@group(0) @binding(0) var<storage, read_write> dst: array<f64>;
@compute @workgroup_size(1) fn main() { dst[0] = 1.0; }
"""


def to_metal(sources):
    command = ["node", "tests/platforms/to_metal.mjs", ROOT / ".naga/node_modules/naga-wasm"]
    given = json.dumps([*sources]).encode()
    return json.loads(subprocess.check_output(command, input=given, cwd=ROOT))


@pytest.fixture(scope="module")
def translations():
    """Each variant's template and translation, with and without the optional features."""
    shaders = [
        shader
        for features in (frozenset(), FEATURES)
        for shader in (*variants(features), *benchmark_shaders(Target(features=features)))
    ]
    shaders += shaders_of(plan for shape in EMULATED.values() for plan in matrix_plans(shape))
    sources = sources_of(dict.fromkeys(shaders))
    return [*zip(sources.values(), to_metal(sources), strict=True)]


@pytest.mark.parametrize("kernel", sorted(KERNELS))
def test_it_translates(translations, kernel):
    own = [result for template, result in translations if template == kernel]
    assert own
    for result in own:
        assert "kernel void main_(" in result.get("metal", ""), result


def test_the_backends_own_shader_translates():
    assert "kernel void main_(" in to_metal([TICK_SOURCE])[0].get("metal", "")


def test_what_metal_lacks_is_noticed():
    assert "error" in to_metal([PLANTED])[0]
