"""Chromium's compiler refuses much that naga accepts."""

import pytest

from tests.shader_variants import KERNELS, NATIVE_KERNELS, variants
from wgpu_ops.core.templates import render

COMPLAINTS = """async (sources) => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice();
    const complaints = [];
    for (const code of sources) {
        const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
        const lines = code.split("\\n");
        complaints.push(...messages.map((each) => `${each.message}: ${lines[each.lineNum - 1]}`));
    }
    return [...new Set(complaints)];
}"""


@pytest.fixture(scope="module")
def shaders():
    # Chromium's software adapter has no shader-f16, and no browser has float atomics.
    return variants(features=frozenset())


def test_only_native_kernels_are_never_planned(shaders):
    assert KERNELS - {shader.template for shader in shaders} == NATIVE_KERNELS


@pytest.mark.parametrize("kernel", sorted(KERNELS - NATIVE_KERNELS))
def test_no_error_or_warning(blank_page, shaders, kernel):
    sources = {render(shader).wgsl for shader in shaders if shader.template == kernel}
    assert sources
    assert blank_page.evaluate(COMPLAINTS, [*sources]) == []


def test_a_complaint_is_noticed(blank_page):
    assert blank_page.evaluate(COMPLAINTS, ["const a = 1 & 2 + 3;"])
