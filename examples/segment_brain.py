"""Segment a T1-weighted head MRI with a network that comes in a format of its own.

The network is Brainchop's MeshNet model5_gw_ae (github.com/neuroneural/brainchop, MIT licence), as
it is published there for TensorFlow.js. Its layers are put into an ONNX graph, and a pipeline does
the rest. It expects a scan that is conformed as FreeSurfer does it: 256³ voxels of 1 mm.
"""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

import wgpu_ops as ops

Array = NDArray[np.float32]

NAMES = {0: "background", 1: "white matter", 2: "grey matter"}
# Where the axes of its training scans pointed.
ORIENTATION = "AIL"
ACTIVATIONS = {"linear": "Identity", "relu": "Relu", "elu": "Elu"}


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


def read_network(path: Path) -> Any:
    """Return an ONNX model of the MeshNet in the model.json of a TensorFlow.js model."""
    try:
        model = json.loads(path.read_bytes())
        manifest = model["weightsManifest"]
        layers = model["modelTopology"]["model_config"]["config"]["layers"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is not the model.json of a TensorFlow.js model") from None
    arrays, nodes, last = read_weights(path.parent, manifest), [], "scan"
    for layer in layers:
        kind, config = layer["class_name"], layer["config"]
        name, activation = config["name"], ACTIVATIONS.get(config.get("activation", "linear"))
        if kind == "Conv3D" and config["padding"] == "same" and set(config["strides"]) == {1}:
            # TensorFlow has the channels last, and ONNX first.
            kernel = arrays[f"{name}/kernel"] = arrays[f"{name}/kernel"].transpose(4, 3, 0, 1, 2)
            dilations, operands = config["dilation_rate"], [last, f"{name}/kernel", f"{name}/bias"]
            pads = [d * (n // 2) for d, n in zip(dilations, kernel.shape[2:], strict=True)] * 2
            last = f"{name}/sums"
            nodes.append(make_node("Conv", operands, [last], dilations=dilations, pads=pads))
        elif kind not in ("Activation", "InputLayer"):
            activation = None
        if activation is None:
            raise ValueError(f"{path}: the layer {name} ({kind}) is not one of a MeshNet")
        nodes.append(make_node(activation, [last], [name]))
        last = name
    graph = make_graph(
        nodes,
        "MeshNet",
        [make_tensor_value_info("scan", onnx.TensorProto.FLOAT, [1, 1, *"dhw"])],
        [make_tensor_value_info(last, onnx.TensorProto.FLOAT, [1, len(NAMES), *"dhw"])],
        [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    return make_model(graph, opset_imports=[make_opsetid("", 18)])


def centre_of(image: ops.Image, crop: int | None) -> ops.Image:
    """Return the central cube of `crop` voxels a side, or the whole image if `crop` is None."""
    if crop is None:
        return image
    if not 0 < crop <= min(size := image.array.shape[:3]):
        raise ValueError(f"--crop is {crop}; expected 1 to {min(size)}")
    starts, shift = [(n - crop) // 2 for n in size], np.eye(4)
    shift[:3, 3] = starts
    cube = image.array[tuple(slice(start, start + crop) for start in starts)]
    return ops.Image(cube, image.affine @ shift)


def main() -> None:
    """Segment the scan, report its labels, and write them with a picture."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="model.json, with its weights beside it")
    add("scan", type=Path, help="a NIfTI file")
    add("-o", "--output", type=Path, default=Path("out"), help="a folder")
    add("--crop", type=int, metavar="N", help="segment only the central N³ voxels")
    add("--compare", type=Path, metavar="LABELS", help="report agreement with these")
    arguments = parser.parse_args()

    scan = ops.read_image(arguments.scan)
    if scan.array.squeeze().ndim != 3:
        raise ValueError(f"{arguments.scan} has shape {scan.array.shape}; expected one volume")
    if not all(step and abs(step - 1) < 0.05 for step in scan.spacing):
        raise ValueError(f"{arguments.scan} lacks voxels of 1 mm; conform it with `nib-conform`")
    # The range is that of the whole scan, so that a crop is scaled as the rest would be.
    low, high = scan.array.min(), scan.array.max()
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"{arguments.scan} is constant, or holds NaN or infinity")
    network = read_network(arguments.model)
    pipeline = ops.Pipeline.load(
        network, scale=(low, high), orient=ORIENTATION, argmax=True, names=NAMES
    )
    result = pipeline(centre_of(scan, arguments.crop), progress=sys.stderr.isatty())
    for row in result.table():
        print(f"{row['name']}: {row['voxels']:,} voxels, {row['volume_ml']:.1f} ml")

    if arguments.compare:
        theirs = centre_of(ops.read_image(arguments.compare), arguments.crop).array
        if theirs.shape != result.image.array.shape:
            raise ValueError(f"{arguments.compare} has shape {theirs.shape}, unlike the scan")
        differing = np.count_nonzero(result.image.array != theirs)
        print(f"Agreement: {1 - differing / theirs.size:.5%} ({differing:,} voxels differ)")

    arguments.output.mkdir(parents=True, exist_ok=True)
    stem = arguments.output / arguments.scan.name.split(".")[0]
    result.save(labels := f"{stem}_labels.nii.gz")
    result.preview().save(picture := f"{stem}_slices.png")
    print(f"Wrote {labels} and {picture}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, ops.Error) as error:
        sys.exit(f"segment_brain: {error}")
