"""ncnn on Vulkan. It has no batch axis, so the images are stacked along the height."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from ..timing import seconds_per_layer
from ..workloads.conv import Conv, channels_first
from . import UnsupportedError, require_chain

PARAM_MAGIC = "7767517"
FLOAT32_TAG = bytes(4)
# It loads and transforms weights of its own for each layer.
LONGEST_CHAIN = 129
# Its fastest float16 also adds in float16.
FLOAT16_TOLERANCE = 0.03


def convolve_narrow(workload: Conv) -> float:
    if workload.dtype != "float16":
        raise UnsupportedError("not timed")
    return convolve(dataclasses.replace(workload, tolerance=FLOAT16_TOLERANCE))


def convolve(workload: Conv) -> float:
    if workload.rank == 3 or ncnn.get_gpu_count() == 0:
        raise UnsupportedError("runs this on the CPU only")
    require_chain(workload)
    height, width = workload.size
    workload = dataclasses.replace(workload, batch=1, size=(workload.batch * height, width))
    src, weights = workload.arrays()
    planar_src, planar_weights = channels_first(src, weights)
    kind = "Convolution" if workload.groups == 1 else "ConvolutionDepthWise"
    settings = (
        f"0={workload.columns} 1={workload.kernel} 2={workload.dilation} 4={workload.padding} "
        f"6={weights.size} 7={workload.groups}"
    )

    def make_chain(layers: int) -> Callable[[], Any]:
        lines = [PARAM_MAGIC, f"{layers + 1} {layers + 1}", "Input input 0 1 x0"]
        lines += [f"{kind} conv{n} 1 1 x{n} x{n + 1} {settings}" for n in range(layers)]
        net = ncnn.Net()
        net.opt.use_vulkan_compute = True
        if workload.dtype == "float32":
            net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
        with tempfile.TemporaryDirectory() as folder:
            graph, model = Path(folder, "chain.param"), Path(folder, "chain.bin")
            graph.write_text("\n".join(lines) + "\n")
            model.write_bytes((FLOAT32_TAG + planar_weights.tobytes()) * layers)
            net.load_param(str(graph))
            net.load_model(str(model))

        def run() -> Any:
            with net.create_extractor() as extractor:
                extractor.input("x0", ncnn.Mat(planar_src[0]).clone())
                return np.array(extractor.extract(f"x{layers}")[1])

        return run

    workload.check(src, weights, np.moveaxis(make_chain(1)(), 0, -1)[np.newaxis])
    return seconds_per_layer(make_chain, LONGEST_CHAIN)
