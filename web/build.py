"""Build the page as a static folder, which then needs no other host."""

import argparse
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import skimage.data
from PIL import Image

WEB = Path(__file__).parent

PYODIDE = "pyodide@314.0.8"
PYODIDE_FILES = (
    "pyodide.mjs",
    "pyodide.asm.mjs",
    "pyodide.asm.wasm",
    "pyodide-lock.json",
    "python_stdlib.zip",
)
PYODIDE_PLATFORM = "pyemscripten_2026_0_wasm32"
PYTHON = "3.14"

# The wheels that the page loads at its start, and those that wait for a NIfTI file.
WHEELS = {
    "start": [
        "filelock==4.7.0",
        "jinja2==3.1.6",
        "numpy==2.6.0rc1",  # the first with a wheel for Pyodide
        "platformdirs==4.16.0",
        "tqdm==4.70.2",
    ],
    "nifti": ["nibabel==5.5.0", "packaging==26.4", "typing-extensions==4.16.0"],
}
# It has no wheel for Pyodide, and works without its compiled part.
MARKUPSAFE = "markupsafe==3.0.4"


def build(site: Path) -> None:
    shutil.copytree(WEB / "page", site, dirs_exist_ok=True)
    shutil.rmtree(site / "wheels", ignore_errors=True)
    _fetch_pyodide(site / "pyodide")
    for group, requirements in WHEELS.items():
        _download(requirements, PYODIDE_PLATFORM, site / "wheels" / group)
    _fetch_markupsafe(site / "wheels/start")
    _pip("wheel", "--no-deps", "--wheel-dir", site / "wheels/start", WEB.parent)
    wheels = {
        group: [path.relative_to(site).as_posix() for path in site.glob(f"wheels/{group}/*.whl")]
        for group in WHEELS
    }
    (site / "wheels.json").write_text(json.dumps(wheels, indent=1), encoding="utf-8")
    shutil.copy(WEB / "playground.py", site)
    Image.fromarray(skimage.data.coffee()).save(site / "coffee.png")


def _fetch_pyodide(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(
            ["npm", "pack", "--loglevel=error", PYODIDE],
            cwd=scratch,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        with tarfile.open(next(Path(scratch).glob("*.tgz"))) as package:
            for name in PYODIDE_FILES:
                member = package.extractfile(f"package/{name}")
                assert member is not None
                (folder / name).write_bytes(member.read())
    subprocess.run(["node", WEB / "precompile.mjs", folder], check=True)


def _fetch_markupsafe(folder: Path) -> None:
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


def _download(requirements: list[str], platform: str, folder: Path) -> None:
    target = f"--python-version={PYTHON}", f"--platform={platform}"
    _pip("download", "--no-deps", "--only-binary=:all:", *target, "--dest", folder, *requirements)


def _pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m web.build", description=__doc__)
    parser.add_argument("folder", type=Path)
    build(parser.parse_args().folder)
