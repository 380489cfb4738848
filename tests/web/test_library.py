"""The wheel, inside Pyodide."""

import pytest

from tests.support import ROOT
from tests.web.cases import CASES

START = """async (files) => {
    const { loadPyodide } = await import("./pyodide/pyodide.mjs");
    const wheels = Object.values(await (await fetch("wheels.json")).json()).flat();
    const packages = wheels.map((path) => `${location.origin}/${path}`);
    self.pyodide = await loadPyodide({ packages });
    pyodide.FS.mkdirTree("/home/pyodide/tests/web");
    for (const name in files) pyodide.FS.writeFile(name, files[name]);
}"""


@pytest.fixture(scope="module")
def python(blank_page):
    paths = [*ROOT.glob("tests/*.py"), *ROOT.glob("tests/web/*.py")]
    blank_page.evaluate(START, {str(p.relative_to(ROOT)): p.read_text("utf-8") for p in paths})

    def run(code, entry="runPythonAsync"):
        return blank_page.evaluate(f"(code) => pyodide.{entry}(code)", code)

    # See worker.js for why imports take this way in.
    run("import packaging.requirements, warnings; from tests.web.cases import CASES", "runPython")
    run("warnings.simplefilter('error')")
    return run


@pytest.mark.parametrize("name", CASES)
def test_case(python, name):
    assert python(f"CASES[{name!r}](); 'passed'") == "passed"


def test_installing_asks_for_nothing_that_the_page_lacks(python):
    wanted = python("""
import importlib.metadata as metadata
from packaging.requirements import Requirement
requirements = map(Requirement, metadata.requires("wgpu-ops"))
wanted = [r for r in requirements if not r.marker or r.marker.evaluate({"extra": ""})]
assert all(r.specifier.contains(metadata.version(r.name), prereleases=True) for r in wanted)
" ".join(r.name for r in wanted)
""")
    assert "numpy" in wanted.split()
    assert "wgpu" not in wanted.split()


def test_a_call_that_cannot_wait_says_why_and_harms_nothing(python):
    python("import wgpu_ops as ops; tensor = ops.Tensor.from_numpy([5])")
    with pytest.raises(Exception, match=r"DeviceError.*runPythonAsync"):
        python("tensor.numpy()", "runPython")
    assert python("tensor.numpy().item()") == 5


def test_overlapping_first_calls_share_one_device(python):
    devices = python("""
import asyncio, wgpu_ops as ops
from wgpu_backend import discovery
async def first_call():
    return ops.Tensor.from_numpy([1]).device
ops.default_device().close(), discovery._discover.cache_clear()
len(set(await asyncio.gather(first_call(), first_call())))
""")
    assert devices == 1
