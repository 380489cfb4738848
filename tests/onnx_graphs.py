"""Small ONNX models from text, and ONNX Runtime as their oracle."""

import os

import numpy as np
import onnx
import onnx.parser

import wgpu_ops as ops
from tests.layer_cases import assert_close
from tests.support import random

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def onnx_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, inputs)


def save(path, signature, body, opset=18, **constants):
    """A constant is an array, a list of integers, or the shape of random numbers."""
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "vendor" : 1, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} graph {signature} {{ {body} }}")
    for seed, (name, value) in enumerate(constants.items()):
        array = random(*value, seed=seed) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def agreeing_model(path, *shapes, **options):
    """Load a model, and check it on random inputs."""
    model = ops.Model.load(path, **options)
    shapes = shapes or [spec.shape for spec in model.inputs]
    inputs = {
        spec.name: random(*shape, seed=seed)
        for seed, (spec, shape) in enumerate(zip(model.inputs, shapes, strict=True))
    }
    for actual, expected in zip(
        model.run(inputs).values(), onnx_runtime(path, inputs), strict=True
    ):
        assert_close(actual, expected, "float32")
    return model


def stages_of(model):
    return [node.instance.name for node in model._runner.plans.latest.nodes]


def memory_over_live_set(model):
    """The buffers between the layers, over the most that is alive at once."""
    plan = model._runner.plans.latest
    live = max(
        sum(slot.nbytes for slot, span in plan.layout.lifetimes.items() if step in span)
        for step in range(len(plan.nodes) + 2)
    )
    return sum(arena.nbytes for arena in plan.layout.arenas) / live


def optimized_by_onnx_runtime(path):
    """Replace a model by what ONNX Runtime's optimiser makes of it, and return its operators."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.log_severity_level, options.optimized_model_filepath = 4, str(path)
    onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
    return {node.op_type for node in onnx.load(path).graph.node}
