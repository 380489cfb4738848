"""Chromium's compiler refuses much that naga, which is Firefox's too, accepts."""

import pytest

from tests.shader_variants import KERNELS, NATIVE_KERNELS, sources_of, variants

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


pytestmark = pytest.mark.parametrize("browser", ["chromium"], indirect=True, scope="session")


@pytest.fixture(scope="module")
def shaders():
    # Chromium's software adapter has no shader-f16, and no browser has float atomics.
    return sources_of(variants(features=frozenset()))


def test_only_native_kernels_are_never_planned(browser, shaders):
    assert KERNELS - set(shaders.values()) == NATIVE_KERNELS


@pytest.mark.parametrize("kernel", sorted(KERNELS - NATIVE_KERNELS))
def test_no_error_or_warning(blank_page, shaders, kernel):
    sources = [source for source, template in shaders.items() if template == kernel]
    assert sources
    assert blank_page.evaluate(COMPLAINTS, sources) == []


def test_a_complaint_is_noticed(blank_page):
    assert blank_page.evaluate(COMPLAINTS, ["const a = 1 & 2 + 3;"])
