"""Times MONAI's windows on CUDA, followed by scikit-image's `label` and `regionprops`."""

import csv
from pathlib import Path
from typing import Any

import ngff_zarr
import onnx
import torch
from monai.inferers import sliding_window_inference
from skimage import measure

from ..timing import Seconds, best_of
from ..workloads.base import UnsupportedError
from ..workloads.microscopy import Nuclei

# The package's tile, and its halo of 32 on both sides.
WINDOW, OVERLAP, BATCH = 512, 0.125, 16
PROPERTIES = "label", "area", "centroid", "bbox", "intensity_mean"

if not torch.cuda.is_available():
    raise UnsupportedError("it has no CUDA device")


def count_nuclei(workload: Nuclei) -> float:
    """Time the job's second run, in TF32. It writes the table, but no labels."""
    network = _network(workload.package / "weights.onnx")

    def run() -> None:
        pixels = ngff_zarr.from_ome_zarr(image).images[0].data.compute()
        src = torch.from_numpy(pixels).cuda().float()[None, None]
        src = (src - src.mean()) / (src.std() + 1e-6)
        logits = sliding_window_inference(src, WINDOW, BATCH, network, OVERLAP, "gaussian")
        labels = measure.label((logits[0, 0] > 0).cpu().numpy(), connectivity=1)
        columns = measure.regionprops_table(labels, pixels, PROPERTIES)
        with table.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])

    flags = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True)
    with workload.written() as (image, table), flags, torch.inference_mode():
        return Seconds(best_of(run, tries=1), objects=workload.count_in(table, "area"))


def _network(path: Path) -> Any:
    """Return a function that runs the package's U-Net, whose PyTorch weights are not needed."""
    graph, functional = onnx.load(path).graph, torch.nn.functional
    weights = {
        x.name: torch.tensor(onnx.numpy_helper.to_array(x)).cuda() for x in graph.initializer
    }
    layers = {
        "Conv": lambda x, kernel, bias: functional.conv2d(x, kernel, bias, padding="same"),
        "Relu": torch.relu_,
        "MaxPool": lambda x: functional.max_pool2d(x, 2),
        "Resize": lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear"),
        "Concat": lambda *parts: torch.cat(parts, 1),
    }
    nodes = [
        (layers[x.op_type], [*x.input], x.output[0]) for x in graph.node if x.op_type in layers
    ]

    def network(src: Any) -> Any:
        known = weights | {graph.input[0].name: src.contiguous(memory_format=torch.channels_last)}
        for layer, inputs, output in nodes:
            known[output] = layer(*(known[name] for name in inputs if name in known))
        return known[graph.output[0].name]

    return network
