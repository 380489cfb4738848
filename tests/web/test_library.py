"""The wheel, inside Pyodide."""

import base64
import pickle

import numpy as np
import onnx
import pytest

from tests.fuzz.graphs import TOLERANCE, RandomGraph
from tests.onnx_graphs import save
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
    run("import base64, pickle, onnx.reference, wgpu_ops.onnx.reader, wgpu_ops as ops", "runPython")
    run("warnings.simplefilter('error')")
    return run


@pytest.mark.parametrize("name", CASES)
def test_case(python, name):
    assert python(f"CASES[{name!r}](); 'passed'") == "passed"


def given(*values):
    """Return the Python for these values."""
    return f"pickle.loads(base64.b64decode({base64.b64encode(pickle.dumps(values))}))"


@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph(python, seed):
    graph = RandomGraph(seed).grow(12)
    results = python(f"""
model, inputs = {given(graph.model().SerializeToString(), graph.inputs)}
base64.b64encode(pickle.dumps(ops.Model.load(model).run(inputs))).decode()
""")
    for name, result in pickle.loads(base64.b64decode(results)).items():
        expected = graph.arrays[name]
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        scale = max(np.abs(np.float64(expected)).max(), 1) * (expected.dtype.kind == "f")
        assert np.abs(np.float64(result) - expected).max() <= TOLERANCE * scale


@pytest.mark.parametrize(
    ("signature", "body", "weight", "name"),
    [
        ("(bfloat16[2] x) => (bfloat16[2] y)", "y = Identity(x)", None, "bfloat16"),
        (
            "(float[2] x) => (float[2] y)",
            "z = Cast<to=17>(x) y = Cast<to=1>(z)",
            None,
            "float8_e4m3fn",
        ),
        ("(float[2] x) => (float[2] y)", "z = Cast<to=1>(w) y = Add(x, z)", "INT4", "int4"),
    ],
)
def test_the_types_of_ml_dtypes_are_refused(python, tmp_path, signature, body, weight, name):
    dtype = weight and onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, weight))
    constants = {"w": np.ones(2, dtype)} if weight else {}
    model = save(tmp_path / "model.onnx", signature, body, 21, **constants).read_bytes()
    message = python(f"ops.Model.validate(*{given(model)}).message")
    assert f"uses {name}, a type that Python in a browser lacks" in message


def test_a_network_compiles_side_by_side_and_waits_seldom(python, tmp_path):
    layers = [f"x{n + 1} = Conv<pads=[1,1,1,1]>(x{n}, w{n})" for n in range(8)]
    weights = {f"w{n}": (n + 2, n + 1, 3, 3) for n in range(8)}
    signature = "(float[1,1,9,9] x0) => (float[] x8)"
    model = save(tmp_path / "model.onnx", signature, " ".join(layers), **weights).read_bytes()
    events = python(f"""
import numpy as np
from unittest import mock
from wgpu_backend.runtimes import browser
model, events = ops.Model.load(*{given(model)}, ops.Device()), []
def noting(owner, name, event):
    plain = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *a: (events.append(event), plain(*a))[1])
with (
    noting(browser.Connection, "start_pipeline", "s"),
    noting(browser.Connection, "create_pipeline", "c"),
    noting(browser, "_result_of", "w"),
):
    model(np.ones((1, 1, 9, 9), "f4"))
"".join(events)
""")
    assert "c" not in events
    assert events.startswith("s" * events.count("s"))
    assert 8 <= events.count("s") <= events.count("w") <= events.count("s") + 12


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
