"""Segment a real head MRI with a trained network, by way of `wgpu-ops run`.

The network is Brainchop's MeshNet, and the scan is Brainchop's too (MIT licence), as both are
published in github.com/niivue/niivue-onnx (BSD-2-Clause). They are downloaded once, 3 MB in all,
unless WGPU_OPS_BRAIN names a folder that has them.
"""

import argparse
import os
import shlex
import sys
from pathlib import Path

import pooch

from wgpu_ops.cli import main as wgpu_ops

COMMIT = "00fd8b0a87add14bfe249e101dfde96f198cd5ed"
SOURCE = f"https://raw.githubusercontent.com/niivue/niivue-onnx/{COMMIT}/public/"
CHECKSUMS = {
    "model.onnx": "sha256:02850fb059badf0717d26f61048293b7422b2453fb48db8ae95d046059bfd90f",
    "t1_crop.nii.gz": "sha256:9f5708dd1980fe0017ad70f63d895bae66bd9f5487eb1c38d129591116113613",
}


def folder_of_sample() -> Path:
    """Return the folder for the network and the scan: WGPU_OPS_BRAIN, or one in the cache."""
    cache = os.environ.get("WGPU_OPS_CACHE") or pooch.os_cache("wgpu-ops")
    return Path(os.environ.get("WGPU_OPS_BRAIN") or Path(cache, "brain"))


def sample_at_hand() -> list[Path]:
    """Return the paths of the network and the scan if both are on disk, and else an empty list."""
    paths = [folder_of_sample() / name for name in CHECKSUMS]
    return paths if all(path.is_file() for path in paths) else []


def sample(source: str = SOURCE) -> list[Path]:
    """Return the paths of the network and the scan, downloading them from `source` if needed."""
    if os.environ.get("WGPU_OPS_BRAIN"):
        return [folder_of_sample() / name for name in CHECKSUMS]
    files = pooch.create(folder_of_sample(), source, registry=CHECKSUMS)
    try:
        return [Path(files.fetch(name)) for name in CHECKSUMS]
    except (OSError, ValueError) as error:  # ValueError means a wrong checksum.
        sys.exit(
            f"The sample could not be downloaded: {error}\nPut {' and '.join(CHECKSUMS)} from "
            f"{source} in a folder, and name that in WGPU_OPS_BRAIN."
        )


def main() -> None:
    """Fetch the sample, and print and run the command that segments it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("out"), help="a folder")
    parser.add_argument("--source", default=SOURCE, metavar="URL", help="a mirror of the two files")
    options = parser.parse_args()
    labels, picture = options.output / "brain_labels.nii.gz", options.output / "brain.png"
    arguments = ["run", *map(str, sample(options.source.rstrip("/") + "/"))]
    arguments += ["-o", str(labels), "--scale", "minmax", "--argmax", "--preview", str(picture)]
    options.output.mkdir(parents=True, exist_ok=True)
    print(shlex.join(["wgpu-ops", *arguments]), flush=True)
    wgpu_ops(arguments)
    print(f"Label 1 is white matter, and 2 is grey matter. See them in {picture}.")


if __name__ == "__main__":
    main()
