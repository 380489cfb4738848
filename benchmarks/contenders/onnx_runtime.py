"""ONNX Runtime's WebGPU execution provider. Single layers may not fall back to the CPU."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from ..timing import seconds_per_call, seconds_per_layer
from ..workloads.conv import Conv, channels_first
from ..workloads.networks import Network
from . import require_chain

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"

import onnx
import onnxruntime
import onnxruntime_ep_webgpu


@functools.cache
def webgpu_devices() -> list[Any]:
    onnxruntime.register_execution_provider_library(
        "webgpu", onnxruntime_ep_webgpu.get_library_path()
    )
    name = onnxruntime_ep_webgpu.get_ep_name()
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]


def session_options(allows_cpu: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if allows_cpu else "1")
    options.add_provider_for_devices(webgpu_devices()[:1], {})
    return options


def convolve(workload: Conv) -> float:
    require_chain(workload)
    src, weights = workload.arrays()
    planar_src, planar_weights = channels_first(src, weights)

    def make_chain(layers: int) -> Callable[[], Any]:
        nodes = [
            onnx.helper.make_node(
                "Conv",
                [f"x{layer}", "weights"],
                [f"x{layer + 1}"],
                pads=[workload.padding] * 2 * workload.rank,
                dilations=[workload.dilation] * workload.rank,
                group=workload.groups,
            )
            for layer in range(layers)
        ]
        first, last = (
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, planar_src.shape)
            for name in ("x0", f"x{layers}")
        )
        constants = [onnx.numpy_helper.from_array(planar_weights, "weights")]
        model = onnx.helper.make_model(
            onnx.helper.make_graph(nodes, "chain", [first], [last], constants),
            opset_imports=[onnx.helper.make_opsetid("", 17)],
            ir_version=8,
        )
        session = onnxruntime.InferenceSession(model.SerializeToString(), session_options())
        return lambda: session.run(None, {"x0": planar_src})[0]

    workload.check(src, weights, np.moveaxis(make_chain(1)(), 1, -1))
    return seconds_per_layer(make_chain)


def network(workload: Network) -> float:
    """Nodes that the provider lacks run on the CPU, as they would for any user."""
    with workload.exported() as path:
        session = onnxruntime.InferenceSession(path, session_options(allows_cpu=True))
    feeds = {session.get_inputs()[0].name: workload.array()}
    workload.check(session.run(None, feeds)[0])
    return seconds_per_call(lambda: session.run(None, feeds), lambda: None)
