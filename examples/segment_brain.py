"""Segment a T1-weighted head MRI into white and grey matter with a published MeshNet.

The network is Brainchop's model5_gw_ae (github.com/neuroneural/brainchop, MIT licence), as it is
published there for TensorFlow.js. It expects a scan that is conformed as FreeSurfer does it:
256³ voxels of 1 mm. Its axes are turned as the network needs them, but nothing is resampled.
"""

import argparse
import json
import math
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.orientations import axcodes2ornt, ornt_transform
from numpy.typing import NDArray
from PIL import Image

import wgpu_ops as ops

Array = NDArray[np.float32]
Labels = NDArray[np.uint8]

CLASSES = ("background", "white matter", "grey matter")
COLOURS = np.array([(0, 0, 0), (255, 225, 120), (225, 60, 60)])


@dataclass
class Layer:
    """One 3D convolution of the MeshNet, with DHWIO weights and its activation."""

    weights: Array
    bias: Array
    dilation: tuple[int, ...]
    activation: str | None


def read_weights(folder: Path, manifest: list[dict[str, Any]]) -> dict[str, Array]:
    """Read the float32 weights that a TensorFlow.js manifest lists, by name."""
    arrays = {}
    for group in manifest:
        stored = b"".join((folder / name).read_bytes() for name in group["paths"])
        sizes = [math.prod(entry["shape"]) for entry in group["weights"]]
        if len(stored) != 4 * sum(sizes):
            raise ValueError(f"{group['paths']} should hold {sum(sizes)} float32 weights")
        parts = np.split(np.frombuffer(stored, "<f4"), np.cumsum(sizes)[:-1])
        for entry, part in zip(group["weights"], parts, strict=True):
            arrays[entry["name"]] = part.reshape(entry["shape"])
    return arrays


def read_network(path: Path) -> list[Layer]:
    """Read a MeshNet's layers from the model.json of a TensorFlow.js model."""
    try:
        model = json.loads(path.read_bytes())
        manifest = model["weightsManifest"]
        entries = model["modelTopology"]["model_config"]["config"]["layers"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is not the model.json of a TensorFlow.js model") from None
    arrays = read_weights(path.parent, manifest)
    layers: list[Layer] = []
    for entry in entries:
        kind, config = entry["class_name"], entry["config"]
        activation = (
            None if config.get("activation", "linear") == "linear" else config["activation"]
        )
        if kind == "Conv3D" and config["padding"] == "same" and set(config["strides"]) == {1}:
            # The network was trained on the axes in reverse. Turning kernels is cheaper than scans.
            weights = arrays[f"{config['name']}/kernel"].transpose(2, 1, 0, 3, 4)
            dilation = tuple(reversed(config["dilation_rate"]))
            layers.append(Layer(weights, arrays[f"{config['name']}/bias"], dilation, activation))
        elif kind == "Activation" and layers and layers[-1].activation is None:
            layers[-1].activation = activation
        elif kind != "InputLayer":
            raise ValueError(f"{path}: the layer {config['name']} ({kind}) is not one of a MeshNet")
    if not layers or len(layers[-1].bias) != len(CLASSES):
        raise ValueError(f"{path}: expected a network that tells apart {', '.join(CLASSES)}")
    return layers


def read_scan(path: Path, crop: int | None) -> Any:
    """Read a scan of 1 mm voxels, scale it to 0…1, and then crop it to any central cube."""
    image: Any = nibabel.load(path)
    image = nibabel.squeeze_image(image)
    voxels = image.get_fdata(dtype=np.float32)
    if voxels.ndim != 3:
        raise ValueError(f"{path} has shape {voxels.shape}; expected one volume")
    if not 0 < np.ptp(voxels) < np.inf:
        raise ValueError(f"{path} is constant, or holds NaN or infinity")
    if not np.allclose(image.header.get_zooms(), 1, atol=0.05):
        raise ValueError(f"{path} does not have voxels of 1 mm; conform it with `nib-conform`")
    scan: Any = nibabel.Nifti1Image((voxels - voxels.min()) / np.ptp(voxels), image.affine)
    return centre_of(scan, crop)


def centre_of(image: Any, crop: int | None) -> Any:
    """Return the central cube of `crop` voxels a side, or the whole image if `crop` is None."""
    if crop is None:
        return image
    if not 0 < crop <= min(image.shape):
        raise ValueError(f"--crop is {crop}; expected 1 to {min(image.shape)}")
    starts = [(size - crop) // 2 for size in image.shape]
    return image.slicer[tuple(slice(start, start + crop) for start in starts)]


def segment(volume: Array, layers: list[Layer]) -> Labels:
    """Return each voxel's label, keeping the features on the device between layers."""
    features = ops.Tensor.from_numpy(volume[np.newaxis, ..., np.newaxis])
    for layer in layers:
        features = ops.conv3d(
            features,
            layer.weights,
            layer.bias,
            padding="same",
            dilation=layer.dilation,
            activation=layer.activation,
        )
    labels: Labels = features.numpy()[0].argmax(axis=-1).astype(np.uint8)
    return labels


def segment_scan(scan: Any, layers: list[Layer]) -> Labels:
    """Turn the scan to the orientation that the network was trained on, and the labels back."""
    stored, trained = nibabel.io_orientation(scan.affine), axcodes2ornt("LIA")
    volume = nibabel.apply_orientation(scan.dataobj, ornt_transform(stored, trained))
    labels: Labels = nibabel.apply_orientation(
        segment(volume, layers), ornt_transform(trained, stored)
    )
    return labels


def draw_slices(scan: Any, labels: Labels) -> Image.Image:
    """Draw the three middle slices upright, with the labels tinted over them."""
    turn = nibabel.io_orientation(scan.affine)
    grey, tissue = (nibabel.apply_orientation(each, turn) for each in (scan.dataobj, labels))
    picture = Image.new("RGB", (3 * max(labels.shape), max(labels.shape)))
    for axis in range(3):
        shade, label = (np.rot90(v.take(v.shape[axis] // 2, axis)) for v in (grey, tissue))
        opacity = 0.5 * (label > 0)[..., np.newaxis]
        pixels = 255 * np.sqrt(shade)[..., np.newaxis] * (1 - opacity) + COLOURS[label] * opacity
        picture.paste(Image.fromarray(pixels.astype(np.uint8)), (axis * max(labels.shape), 0))
    return picture


def main() -> None:
    """Segment the scan, report its labels, and write them with a picture."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="model.json, with its weights beside it")
    parser.add_argument("scan", type=Path, help="a NIfTI file")
    parser.add_argument("-o", "--output", type=Path, default=Path("out"), help="a folder")
    parser.add_argument("--crop", type=int, metavar="N", help="segment only the central N³ voxels")
    parser.add_argument(
        "--compare", type=Path, metavar="LABELS", help="report agreement with these"
    )
    arguments = parser.parse_args()

    layers = read_network(arguments.model)
    scan = read_scan(arguments.scan, arguments.crop)
    arguments.output.mkdir(parents=True, exist_ok=True)
    print(f"Adapter: {ops.default_device().adapter}")
    start = time.perf_counter()
    labels = segment_scan(scan, layers)
    seconds = time.perf_counter() - start
    print(f"{len(layers)} layers on {labels.shape} voxels: {seconds:.2f} s, compilation included")
    for index, name in enumerate(CLASSES):
        print(f"  {name}: {np.count_nonzero(labels == index):,} voxels")

    if arguments.compare:
        theirs = np.asarray(centre_of(nibabel.load(arguments.compare), arguments.crop).dataobj)
        if theirs.shape != labels.shape:
            raise ValueError(f"{arguments.compare} has shape {theirs.shape}, unlike the scan")
        differing = np.count_nonzero(labels != theirs)
        print(f"Agreement: {1 - differing / labels.size:.5%} ({differing:,} voxels differ)")

    labels_path = arguments.output / f"{arguments.scan.name.split('.')[0]}_labels.nii.gz"
    picture_path = labels_path.with_name(labels_path.name.replace("labels.nii.gz", "slices.png"))
    nibabel.save(nibabel.Nifti1Image(labels, scan.affine), labels_path)
    draw_slices(scan, labels).save(picture_path)
    print(f"Wrote {labels_path} and {picture_path}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, EOFError, ValueError, ImageFileError, ops.Error) as error:
        sys.exit(f"segment_brain: {error}")
