"""Times ncnn on Vulkan. The images of a batch are stacked along the height, as one image."""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ncnn
import numpy as np

from ..timing import seconds_per_layer
from ..workloads.base import UnsupportedError
from ..workloads.conv import Conv, channels_first

PARAM_MAGIC = "7767517"
FLOAT32_TAG = bytes(4)
# Graphs are kept short, since ncnn loads and transforms separate weights for each layer.
MOST_LAYERS = 129
# ncnn's fastest float16 also accumulates in float16.
FLOAT16_TOLERANCE = 0.03


class Layer(NamedTuple):
    """One layer of an ncnn graph, with the names of the blobs that it reads and writes."""

    kind: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    settings: str = ""

    def __str__(self) -> str:
        """Return the layer's line in a .param file, where it is named after its first output."""
        head = f"{self.kind} {self.outputs[0]} {len(self.inputs)} {len(self.outputs)}"
        return " ".join([head, *self.inputs, *self.outputs, self.settings])


def convolve_narrow(workload: Conv) -> float:
    """Time a convolution in float16. int8 is not timed."""
    if workload.dtype != "float16":
        raise UnsupportedError("not timed")
    return convolve(dataclasses.replace(workload, tolerance=FLOAT16_TOLERANCE))


def convolve(workload: Conv) -> float:
    """Time a 2D convolution, without the transfers."""
    if workload.rank == 3 or ncnn.get_gpu_count() == 0:
        raise UnsupportedError("runs this on the CPU only")
    height, width = workload.size
    workload = dataclasses.replace(workload, batch=1, size=(workload.batch * height, width))
    src, weights = workload.arrays()
    planar_src, planar_weights = channels_first(src, weights)
    kind = "Convolution" if workload.groups == 1 else "ConvolutionDepthWise"
    settings = (
        f"0={workload.columns} 1={workload.kernel} 2={workload.dilation} 3={workload.stride} "
        f"4={workload.padding} 6={weights.size} 7={workload.groups}"
    )

    def make_chain(layers: int) -> Callable[[], Any]:
        return runner([Layer(kind, [f"x{n}"], [f"x{n + 1}"], settings) for n in range(layers)])

    def make_fan(layers: int) -> Callable[[], Any]:
        graph = [Layer("Split", ["x0"], [f"copy{n}" for n in range(layers)])]
        for n in range(layers):
            graph.append(Layer(kind, [f"copy{n}"], [f"y{n}"], settings))
            graph.append(Layer("Crop", [f"y{n}"], [f"z{n}"], f"3=1 4=1 5={workload.columns}"))
        return runner([*graph, Layer("Concat", [f"z{n}" for n in range(layers)], ["corners"])])

    def runner(graph: Sequence[Layer]) -> Callable[[], Any]:
        net = _load(graph, kind, planar_weights.tobytes(), workload.dtype)

        def run() -> Any:
            with net.create_extractor() as extractor:
                extractor.input("x0", ncnn.Mat(planar_src[0]).clone())
                status, dst = extractor.extract(graph[-1].outputs[0])
                if status:
                    raise UnsupportedError(f"fails with status {status}")
                return np.array(dst)

        return run

    workload.check(src, weights, np.moveaxis(make_chain(1)(), 0, -1)[np.newaxis])
    return seconds_per_layer(make_chain if workload.keeps_shape else make_fan, MOST_LAYERS)


def _load(graph: Sequence[Layer], kind: str, weights: bytes, dtype: str) -> Any:
    """Load a graph whose input is x0, giving `weights` to each layer of the type `kind`."""
    graph = [Layer("Input", [], ["x0"]), *graph]
    lines = [PARAM_MAGIC, f"{len(graph)} {sum(len(layer.outputs) for layer in graph)}"]
    lines += map(str, graph)
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    if dtype == "float32":
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    with tempfile.TemporaryDirectory() as folder:
        param, model = Path(folder, "layers.param"), Path(folder, "layers.bin")
        param.write_text("\n".join(lines) + "\n")
        model.write_bytes(b"".join(FLOAT32_TAG + weights for each in graph if each.kind == kind))
        net.load_param(str(param))
        net.load_model(str(model))
    return net
