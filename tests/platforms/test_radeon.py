"""What AMD's compiler in Mesa makes of typical layers: `make test-amd`. Nothing runs."""

import functools
import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import run_python

COMPILE = """
import sys, wgpu_ops as ops
from tests.shader_variants import benchmark_shaders, row_plans, shaders_of
from wgpu_ops.core.templates import render
{fault}
device = ops.Device("RADV")
is_trusted = device.adapter._converts_to_nearest
shaders = benchmark_shaders(device._target) + shaders_of(row_plans(device._target))
for shader in {{render(each, is_trusted).wgsl: each for each in shaders}}.values():
    name = dict(shader.constants).get("tile", "")
    print("\\nKERNEL", shader.template, name, file=sys.stderr, flush=True)
    source = render(shader, is_trusted)
    device._manager.pipeline(shader.template, source.wgsl, tuple(source.bindings.values()))
"""
RDNA2, INTEGRATED, RX_580 = "navi21", "renoir", "polaris10"
TRUNCATING = "v_cvt_pkrtz"


@pytest.fixture(scope="module")
def compiled_for(tmp_path_factory):
    """Return a function that gives each kernel's name, with its machine code and figures."""
    folder = tmp_path_factory.mktemp("radeon")
    source, library = Path(__file__).with_name("null_radeon.c"), folder / "null_radeon.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    driver = {"library_path": str(library), "api_version": "1.3.0"}
    manifest = folder / "driver.json"
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}), "utf-8")

    @functools.cache
    def compile_for(family, fault=""):
        result = run_python(
            *("-c", COMPILE.format(fault=fault)),
            VK_DRIVER_FILES=str(manifest),
            RADV_FORCE_FAMILY=family,
            RADV_DEBUG="shaders,shaderstats,nocache",
        )
        assert result.returncode == 0, result.stderr[-2000:]
        kernels = [each.split("\n", 1) for each in result.stderr.split("\nKERNEL ")[1:]]
        assert len(kernels) > 50
        return kernels

    return compile_for


def figure(name, listing):
    return int(re.search(rf"^{name}: (\d+)", listing, re.MULTILINE)[1])


def spilling(kernels):
    return {name for name, listing in kernels if figure("Spilled VGPRs", listing)}


def truncating(kernels):
    return {name for name, listing in kernels if TRUNCATING in listing}


def alone_on_a_simd(kernels):
    """Such a wave leaves the SIMD idle whenever it waits for memory."""
    return {name for name, listing in kernels if figure("Subgroups per SIMD", listing) < 2}


@pytest.mark.parametrize("family", [RDNA2, INTEGRATED, RX_580])
def test_no_kernel_spills_or_truncates(compiled_for, family):
    assert spilling(compiled_for(family)) == set()
    assert truncating(compiled_for(family)) == set()


@pytest.mark.parametrize("family", [RDNA2, INTEGRATED, RX_580])
def test_every_tile_leaves_room_for_a_second_wave(compiled_for, family):
    # Winograd's transforms have no tile to choose.
    assert {
        name for name in alone_on_a_simd(compiled_for(family)) if "winograd" not in name
    } == set()


def test_the_choices_for_nvidia_would_be_noticed(compiled_for):
    as_nvidia = "import wgpu_backend.adapter as a; a.NVIDIA, a.AMD = a.AMD, a.NVIDIA"
    kernels = compiled_for(INTEGRATED, as_nvidia)
    assert spilling(kernels)
    assert truncating(kernels)
    assert any("gemm" in name for name in alone_on_a_simd(kernels))
