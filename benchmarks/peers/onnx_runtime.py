"""Times ONNX Runtime's WebGPU execution provider. Single layers may not fall back to the CPU."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..timing import seconds_per_call, seconds_per_layer
from ..workloads.conv import Conv, channels_first
from ..workloads.networks import Network

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"

import onnx
import onnxruntime
import onnxruntime_ep_webgpu
from onnx.helper import make_node


@functools.cache
def webgpu_devices() -> list[Any]:
    """Register the WebGPU provider once, and return its devices."""
    onnxruntime.register_execution_provider_library(
        "webgpu", onnxruntime_ep_webgpu.get_library_path()
    )
    name = onnxruntime_ep_webgpu.get_ep_name()
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]


def session_options(allows_cpu: bool = False) -> Any:
    """Return options for a session on the first WebGPU device, with or without CPU fallback."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if allows_cpu else "1")
    options.add_provider_for_devices(webgpu_devices()[:1], {})
    return options


def convolve(workload: Conv) -> float:
    """Time a convolution, without the transfers."""
    src, weights = workload.arrays()
    planar_src, planar_weights = channels_first(src, weights)

    def layer(src: str, weights: str, dst: str) -> onnx.NodeProto:
        return make_node(
            "Conv",
            [src, weights],
            [dst],
            pads=[workload.padding] * 2 * workload.rank,
            strides=[workload.stride] * workload.rank,
            dilations=[workload.dilation] * workload.rank,
            group=workload.groups,
        )

    def make_chain(layers: int) -> Callable[[], Any]:
        nodes = [layer(f"x{n}", "weights", f"x{n + 1}") for n in range(layers)]
        return _runner(nodes, {"weights": planar_weights}, planar_src)

    def make_fan(layers: int) -> Callable[[], Any]:
        # Layers that shared their weights too would be merged.
        constants = {f"w{n}": planar_weights * (n + 1) for n in range(layers)}
        nodes = [layer("x0", f"w{n}", f"y{n}") for n in range(layers)]
        # Unlike a Slice, this stays channels-last, so that no whole result is transposed.
        corner = {"kernel_shape": [1] * workload.rank, "strides": workload.dst_shape[1:-1]}
        nodes += [make_node("MaxPool", [f"y{n}"], [f"z{n}"], **corner) for n in range(layers)]
        nodes += [make_node("Concat", [f"z{n}" for n in range(layers)], ["corners"], axis=0)]
        return _runner(nodes, constants, planar_src)

    workload.check(src, weights, np.moveaxis(make_chain(1)(), 1, -1))
    return seconds_per_layer(make_chain if workload.keeps_shape else make_fan)


def _runner(
    nodes: Sequence[onnx.NodeProto], constants: Mapping[str, NDArray[Any]], src: NDArray[Any]
) -> Callable[[], Any]:
    """Return a function that runs the nodes with `src` as x0, and gives the last node's output."""
    graph = onnx.helper.make_graph(
        nodes,
        "layers",
        [onnx.helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, src.shape)],
        [onnx.helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [onnx.helper.make_opsetid("", 17)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString(), session_options())
    return lambda: session.run(None, {"x0": src})[0]


def network(workload: Network) -> float:
    """Time a network from a host array to a host array.

    Nodes that the provider lacks run on the CPU, as they would for any user.
    """
    with workload.exported() as path:
        session = onnxruntime.InferenceSession(path, session_options(allows_cpu=True))
    feeds = {session.get_inputs()[0].name: workload.array()}
    workload.check(session.run(None, feeds)[0])
    return seconds_per_call(lambda: session.run(None, feeds), lambda: None)
