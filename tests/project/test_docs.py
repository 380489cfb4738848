"""The examples in the README and the docs run. The Python blocks of one page share their names."""

import doctest
import inspect
import re
import shlex
import shutil
from pathlib import Path

import nibabel
import numpy as np
import onnx.parser
import pytest

import wgpu_ops as ops
from examples.brain import CHECKSUMS, SOURCE
from tests.dicom import exports
from tests.microscopy.images import ome_tiff
from tests.microscopy.packages import described, package, step
from tests.nnunet.folders import model
from tests.support import PUBLIC_NAMES, ROOT, run_python
from tests.totalsegmentator.models import write_task
from wgpu_ops.cli import main, parse

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
NETWORK = """
<ir_version: 9, opset_import: ["" : 18]>
net (float[n, 1, d, h, w] scan) => (float[n, 2, d, h, w] y) <float[2, 1, 1, 1, 1] k = {-1, 1}> {
    y = Conv(scan, k)
}"""


def blocks(page, language="python"):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(page):
    """The arguments of each call of `wgpu-ops` in a page's shell examples."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    calls = (re.match(r"(?:\w+=\S+ )*wgpu-ops (.*)", line) for line in lines)
    return [shlex.split(call[1], comments=True) for call in calls if call]


def run_examples(page):
    names = {"__name__": "__main__"}
    for example in blocks(page):
        exec(compile(example, str(page), "exec"), names)
    return names


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    """Small stand-ins, in the working folder, for the models and scans that the examples name."""
    monkeypatch.chdir(tmp_path)
    exports.save("export", exports.slices())
    model("Dataset005_Prostate", channels=2, folds=(0, 1))
    model("Dataset297_Total")
    monkeypatch.setenv("TOTALSEG_WEIGHTS_PATH", "weights")
    write_task(fast=True)
    onnx.save(onnx.parser.parse_model(NETWORK), "unet.onnx")
    steps = [step("zero_mean_unit_variance")], [step("sigmoid")]
    package(described(*steps, channels=1), shape="1,1,h,w", folder=".")
    Path("rdf.yaml").rename("bioimageio.yaml")
    y, x = np.ogrid[:32, :48]
    two_discs = np.minimum(np.hypot(y - 16, x - 16), np.hypot(y - 16, x - 32)) < 10
    ome_tiff("well.ome.tif", np.stack([two_discs] * 2).astype(np.uint16))
    Path("scans").mkdir()
    for seed, name in enumerate(["ct", "case_0000", "case_0001", "scans/a", "scans/b"]):
        voxels = np.random.default_rng(seed).integers(0, 400, (24, 24, 8), np.int16)
        nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1, 1, 2, 1])), f"{name}.nii.gz")


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page != TUTORIAL], ids=lambda x: x.name
)
def test_examples_run(page):
    run_examples(page)


@pytest.mark.usefixtures("example_files")
def test_the_watershed_splits_two_discs():
    names = run_examples(ROOT / "docs/microscopy.md")
    assert (ops.label(names["mask"])[1], names["objects"].max()) == (1, 2)


def test_the_tutorial_runs_on_a_crop_of_its_mri(brain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nibabel.load(brain / "t1_crop.nii.gz").slicer[96:144, 64:112, 96:144].to_filename(
        "t1_crop.nii.gz"
    )
    network = onnx.load(brain / "model.onnx")
    del network.graph.value_info[:]
    for tensor in *network.graph.input, *network.graph.output:
        for axis in tensor.type.tensor_type.shape.dim[2:]:
            axis.dim_value = 48
    onnx.save(network, "model.onnx")

    (arguments,) = (each for each in commands(TUTORIAL) if each[0] == "run")
    main(arguments)
    rows = run_examples(TUTORIAL)["rows"]
    assert {"white matter", "grey matter"} <= {row["name"] for row in rows if row["voxels"]}
    assert np.array_equal(*(ops.read_image(f"{name}.nii.gz").array for name in ("labels", "brain")))
    assert all(Path(name).stat().st_size for name in ("look.png", "brain.png", "brain.csv"))


@pytest.mark.quick
def test_the_tutorial_downloads_the_sample():
    addresses = re.findall(r"curl -LO (\S+)", TUTORIAL.read_text(encoding="utf-8"))
    assert {*addresses} == {SOURCE + name for name in CHECKSUMS}


@pytest.mark.quick
@pytest.mark.parametrize("page", [*filter(commands, PAGES)], ids=lambda page: page.name)
def test_commands_parse(page):
    for arguments in commands(page):
        parse(arguments)


@pytest.mark.quick
def test_the_readme_links_every_page():
    readme, *pages = PAGES
    text = readme.read_text(encoding="utf-8")
    assert [x.name for x in pages if f"]({x.relative_to(ROOT).as_posix()})" not in text] == []


@pytest.mark.quick
def test_the_manual_refuses_broken_links(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs", ignore=shutil.ignore_patterns("python.md"))
    (tmp_path / "docs/reference/python.md").write_text("# Left out, since it is slow to build")
    (tmp_path / "docs/acl.md").write_text("[a](absent.md) [b](limits.md#absent) `ops.absent`")
    config = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    config = config.replace("scripts/", f"{(ROOT / 'scripts').as_posix()}/")
    (tmp_path / "mkdocs.yml").write_text(config, encoding="utf-8")
    result = run_python("-m", "mkdocs", "build", "--config-file", tmp_path / "mkdocs.yml")
    warnings = "".join(re.findall(r"^WARNING.*", result.stderr, re.MULTILINE))
    assert result.returncode == 1
    assert [x for x in ("absent.md", "#absent", "ops.absent") if x not in warnings] == []


@pytest.mark.usefixtures("example_files")
def test_the_examples_in_docstrings_run():
    finder, runner = doctest.DocTestFinder(), doctest.DocTestRunner()
    for name in PUBLIC_NAMES:
        for example in finder.find(getattr(ops, name), name, globs={"np": np, "ops": ops}):
            runner.run(example)
    assert (runner.failures, runner.tries > 50) == (0, True)


@pytest.mark.quick
@pytest.mark.parametrize("name", [n for n in PUBLIC_NAMES if inspect.isfunction(getattr(ops, n))])
def test_a_public_function_documents_each_argument(name):
    function = getattr(ops, name)
    documented = re.findall(r"^    (\w[\w, ]*):", inspect.getdoc(function), re.MULTILINE)
    assert inspect.signature(function).parameters.keys() <= {*", ".join(documented).split(", ")}
