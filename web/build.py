"""Build the page as a static folder, which then needs no other host."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import jinja2
import skimage.data
from PIL import Image

from examples import brain

from .tasks import tasks

WEB = Path(__file__).parent

# package.json pins Pyodide, which these go with, and the page's JavaScript libraries.
PYODIDE_FILES = (
    "pyodide.mjs",
    "pyodide.asm.mjs",
    "pyodide.asm.wasm",
    "pyodide-lock.json",
    "python_stdlib.zip",
)
PYODIDE_PLATFORM = "pyemscripten_2026_0_wasm32"
PYTHON = "3.14"

# The wheels that the page loads at its start, and those loaded when a file needs them.
WHEELS = {
    "start": [
        "filelock==4.7.0",
        "jinja2==3.1.6",
        "numpy==2.6.0rc1",  # the first with a wheel for Pyodide
        "platformdirs==4.16.0",
        "tqdm==4.70.2",
    ],
    "nifti": ["nibabel==5.5.0", "packaging==26.4", "typing-extensions==4.16.0"],
    "onnx": ["onnx==1.24.0", "protobuf==7.37.1"],
    "dicom": ["pydicom==3.0.2"],
    "codecs": ["imagecodecs==2027.1.1"],
}
# MarkupSafe has no wheel for Pyodide, and works without its compiled part.
MARKUPSAFE = "markupsafe==3.0.4"
ML_DTYPES_VERSION = "0.5.4"


def build(site: Path) -> None:
    """Build the page in the folder `site`, with its JavaScript, wheels and sample files."""
    for made in "pyodide", "sample", "vendor", "wheels":
        shutil.rmtree(site / made, ignore_errors=True)
    shutil.copytree(WEB / "page", site, dirs_exist_ok=True, ignore=lambda *_: ["__pycache__"])
    _add_javascript(site)
    wheel = _add_wheels(site)
    with zipfile.ZipFile(site / "playground.zip", "w") as archive:
        for path in WEB.glob("playground/*.py"):
            archive.write(path, path.relative_to(WEB))
    Image.fromarray(skimage.data.coffee()).save(site / "coffee.png")
    for path in (sample := brain.sample_at_hand()):
        (site / "sample").mkdir(exist_ok=True)
        shutil.copyfile(path, site / "sample" / path.name)
    (site / "tasks.json").write_text(json.dumps([*tasks()]), encoding="utf-8")
    page = site / "index.html"
    template = jinja2.Template(page.read_text(encoding="utf-8"), undefined=jinja2.StrictUndefined)
    page.write_text(template.render(wheel=wheel, has_sample=bool(sample)), encoding="utf-8")


def _add_javascript(site: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        entries = [Path(shutil.copy(path, scratch)).name for path in WEB.glob("vendor/*.js")]
        for path in WEB.glob("package*.json"):
            shutil.copy(path, scratch)
        subprocess.run(
            ["npm", "ci", "--ignore-scripts", "--loglevel=error"], cwd=scratch, check=True
        )
        # Splitting leaves NiiVue's codecs for Zarr in files that the page never asks for.
        options = "--bundle", "--minify", "--splitting", "--format=esm", "--log-level=error"
        bundle = ["npx", "esbuild", *entries, *options, f"--outdir={site.resolve() / 'vendor'}"]
        subprocess.run(bundle, cwd=scratch, check=True)
        (site / "pyodide").mkdir()
        for name in PYODIDE_FILES:
            shutil.copy(Path(scratch, "node_modules/pyodide", name), site / "pyodide")
        (site / "vendor/licences.txt").write_text(_licences(Path(scratch)), encoding="utf-8")


def _licences(folder: Path) -> str:
    notices, lock = [], json.loads((folder / "package-lock.json").read_bytes())
    for place, package in lock["packages"].items():
        if place and not (package.get("dev") or package.get("optional")):
            name = place.rpartition("node_modules/")[2]
            notices.append(f"{name} {package['version']}: {package.get('license', 'see below')}")
            notices += [x.read_text(encoding="utf-8") for x in (folder / place).glob("LICEN[CS]E*")]
    return "\n\n".join(notices)


def _add_wheels(site: Path) -> Path:
    """Add every wheel that the page loads, precompiled, and ours as a visitor would install it.

    Returns:
        The path of that last one within the site.
    """
    for group, requirements in WHEELS.items():
        _download(requirements, PYODIDE_PLATFORM, site / "wheels" / group)
    _add_markupsafe(site / "wheels/start")
    _add_ml_dtypes(site / "wheels/onnx")
    _pip("wheel", "--no-deps", "--wheel-dir", site / "wheels", WEB.parent)
    (ours,) = site.glob("wheels/*.whl")
    shutil.copy(ours, site / "wheels/start")
    loaded = site / "pyodide/python_stdlib.zip", *site.glob("wheels/*/*.whl")
    subprocess.run(["node", WEB / "precompile.mjs", site / "pyodide", *loaded], check=True)
    wheels = {
        group: [path.relative_to(site).as_posix() for path in site.glob(f"wheels/{group}/*.whl")]
        for group in WHEELS
    }
    (site / "wheels.json").write_text(json.dumps(wheels, indent=1), encoding="utf-8")
    return ours.relative_to(site)


def _add_markupsafe(folder: Path) -> None:
    pure = folder / f"{MARKUPSAFE.replace('==', '-')}-py3-none-any.whl"
    with tempfile.TemporaryDirectory() as scratch:
        _download([MARKUPSAFE], "manylinux2014_x86_64", Path(scratch))
        with (
            zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as compiled,
            zipfile.ZipFile(pure, "w") as wheel,
        ):
            for entry in compiled.infolist():
                if not entry.filename.endswith(".so"):
                    wheel.writestr(entry, compiled.read(entry))


def _add_ml_dtypes(folder: Path) -> None:
    name = f"ml_dtypes-{ML_DTYPES_VERSION}"
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        wheel.write(WEB / "vendor/ml_dtypes.py", "ml_dtypes.py")
        metadata = f"Metadata-Version: 2.1\nName: ml_dtypes\nVersion: {ML_DTYPES_VERSION}\n"
        wheel.writestr(f"{name}.dist-info/METADATA", metadata)


def _download(requirements: list[str], platform: str, folder: Path) -> None:
    target = f"--python-version={PYTHON}", f"--platform={platform}"
    _pip("download", "--no-deps", "--only-binary=:all:", *target, "--dest", folder, *requirements)


def _pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m web.build", description=__doc__)
    parser.add_argument("folder", type=Path)
    build(parser.parse_args().folder)
