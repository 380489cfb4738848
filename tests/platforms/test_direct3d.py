"""The HLSL that wgpu's Windows library makes of our shaders: `make test-windows`."""

import os
import re
import subprocess

import pytest

from tests.shader_variants import KERNELS, NATIVE_KERNELS, benchmark_shaders, sources_of, variants
from tests.support import ROOT
from wgpu_ops.core.plan import Target

PLANTED = """
alias A = vec4f;
alias B = vec4<f32>;
@group(0) @binding(0) var<storage, read_write> dst: array<vec4f>;
var<workgroup> stage: array<vec4f, 4>;
@compute @workgroup_size(4)
fn main(@builtin(local_invocation_index) thread: u32) {{ var v = dst[0]; {}; dst[1] = v; }}
"""
TWO_ZEROS = PLANTED.format("v = select(A(), v, thread == 0u); dst[2] = B()")
COMPUTED_WRITES = [
    PLANTED.format(each) for each in ("v[thread] = 1.0", "stage[0][thread] = 1.0; v = stage[0]")
]


@pytest.fixture(scope="module")
def sources():
    """With its default compiler, wgpu offers Direct3D no optional feature that a shader uses."""
    return sources_of([*variants(features=frozenset()), *benchmark_shaders(Target())])


@pytest.fixture(scope="module")
def compiled(sources, tmp_path_factory):
    """Each source's path, beside which its HLSL and DXC's errors lie."""
    folder, paths = tmp_path_factory.mktemp("direct3d"), {}
    for number, source in enumerate([*sources, TWO_ZEROS, *COMPUTED_WRITES]):
        paths[source] = folder / f"{number}.wgsl"
        paths[source].write_text(source, encoding="utf-8")
    command = ["scripts/windows-python", "tests/platforms/compile_hlsl.py", folder]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "DIRECT3D": "1"}, check=True)
    return paths


def unaddressable_writes(hlsl):
    """Return the writes at a computed index, but for those to a whole element of a plain array.

    FXC refuses such a write to a vector's component or a struct's array (X3500), or unrolls every
    loop around it and fails on one of unknown length (X3511).
    """
    declared = re.findall(r"^\s*(?:\w+ )+(\w+)((?:\[\d+])+)(?:;| = )", hlsl, re.MULTILINE)
    ranks = {name: sizes.count("[") for name, sizes in declared}
    found = []
    for name, path in re.findall(r"^\s*(\w+)([.\[][^=;]*) = ", hlsl, re.MULTILINE):
        steps = re.findall(r"\.\w+|\[[^]]*]", path)[ranks.get(name, 0) :]
        if any(not re.fullmatch(r"\.\w+|\[\d+u?]", step) for step in steps):
            found.append(name + path)
    return found


@pytest.mark.parametrize("kernel", sorted(KERNELS - NATIVE_KERNELS))
def test_dxc_accepts_it_and_fxc_has_no_known_cause_not_to(sources, compiled, kernel):
    paths = [compiled[source] for source, template in sources.items() if template == kernel]
    assert paths
    for path in paths:
        assert path.with_suffix(".errors").read_text("utf-8") == "", path
        assert unaddressable_writes(path.with_suffix(".hlsl").read_text("utf-8")) == [], path


def test_control_flow_that_fxc_refuses_is_absent(sources):
    """Tint holds barriers to uniform flow, as FXC does (X3663). These are what Tint allows more.

    FXC refuses a barrier under a value from workgroup memory (X4026), and `continue` in a switch.
    """
    for source, template in sources.items():
        assert "workgroupUniformLoad" not in source, template
        assert not ("continue;" in source and "switch " in source), template


def test_two_aliases_zeroed_with_empty_brackets_are_noticed(compiled):
    assert "redefinition" in compiled[TWO_ZEROS].with_suffix(".errors").read_text("utf-8")


@pytest.mark.parametrize("source", COMPUTED_WRITES, ids=["vector", "workgroup"])
def test_a_write_to_a_computed_component_is_noticed(compiled, source):
    assert len(unaddressable_writes(compiled[source].with_suffix(".hlsl").read_text("utf-8"))) == 1
