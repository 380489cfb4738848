"""Helpers for the tests of every operator."""

import dataclasses
import functools
import math
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

import wgpu_ops as ops
from wgpu_backend.adapter import choose_adapter
from wgpu_backend.discovery import choose_runtime
from wgpu_backend.runtimes.connection import Connection
from wgpu_ops.core.op import Instance
from wgpu_ops.core.plan import Dispatch
from wgpu_ops.core.program import Program
from wgpu_ops.core.templates import render

ROOT = Path(__file__).parent.parent

PUBLIC_NAMES = [*ops.__all__, "sum"]
SMALL_BUFFER = 4096
WEBGPU_DEFAULTS = {
    "max-buffer-size": 2**28,
    "max-storage-buffer-binding-size": 2**27,
    "max-uniform-buffer-binding-size": 2**16,
    "min-storage-buffer-offset-alignment": 256,
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-storage-size": 2**14,
}


def chosen_adapter():
    """The default one. A Device that is given it logs no warning."""
    return ops.adapters()[choose_adapter(ops.adapters(), None, choose_runtime(None)) or 0]


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def random_bits(shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    data = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 256, size, np.uint8)
    return data.view(dtype).reshape(shape)


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    differing = np.flatnonzero(actual.ravel().view(np.uint8) != expected.ravel().view(np.uint8))
    assert len(differing) == 0, f"first at element {differing[0] // actual.itemsize}"


class Stored:
    """Like a Zarr array or an HDF5 dataset, and keeps a list of what was read."""

    def __init__(self, array, chunks=None):
        self.array, self.shape, self.dtype, self.chunks = array, array.shape, array.dtype, chunks
        self.reads = []

    def __getitem__(self, box):
        self.reads.append(box)
        return self.array[box]


def templates(plan):
    return [step.shader.template for step in plan.steps]


def planning_as_a_gpu(features=None, limits=None):
    """So that a software adapter runs a GPU's kernels too."""
    device = ops.Device(limits=limits, features=features)
    device._target = dataclasses.replace(device._target, is_software=False)
    return device


def poisoned(info, device=None):
    """A tensor whose every byte is 0xFF: NaN, if it holds floats."""
    data = np.full(info.nbytes, 0xFF, np.uint8).view(info.dtype).reshape(info.shape)
    return ops.Tensor.from_numpy(data, info.quantization, device)


def poison_pool(device, sizes):
    """Make the next buffers of these sizes come out of the pool full of 0xFF."""
    held = [poisoned(ops.TensorInfo(size, "uint8"), device) for size in sizes]
    del held


def plan_of(operator):
    return operator._configuration.instance.program.plan


def dispatches(plan):
    return [step for step in (*plan.packing, *plan.steps) if isinstance(step, Dispatch)]


@functools.cache
def workgroup_bytes(wgsl):
    """Add up the shader's workgroup arrays, which wgpu does not hold against the limit."""
    constants = dict(re.findall(r"^const (\w+) = (.*);", wgsl, re.MULTILINE))

    def evaluate(expression):
        python = re.sub(r"\b[A-Z_]+\b", lambda name: str(evaluate(constants[name[0]])), expression)
        return eval(re.sub(r"(\d)u", r"\1", python).replace("/", "//"))

    def element_bytes(kind):
        if "States" in kind:
            fields = re.search(r"struct State \{(.*?)\}", wgsl, re.DOTALL)[1].count(",")
            return 4 * fields * int(re.search(r"States = array<State, (\d)>", wgsl)[1])
        return 16 if re.search("vec4|Lanes", kind) else 4

    return sum(
        element_bytes(kind) * math.prod(map(evaluate, re.findall(r", ([^>]+)>", kind)))
        for kind in re.findall(r"var<workgroup> \w+: (.*);", wgsl)
    )


def assert_keeps_limits(plan, limits):
    """wgpu enforces only the adapter's own limits, so lowered ones are checked here."""
    assert all(size <= limits.max_buffer_size for size in {**plan.scratch, **plan.packed}.values())
    for step in dispatches(plan):
        source = render(step.shader)
        assert max(step.grid) <= limits.max_compute_workgroups_per_dimension
        assert step.work <= limits.max_work_per_submission
        constants = dict(step.shader.constants)
        layout = constants.get("tile") or constants.get("team")
        threads = layout.threads if layout else constants["threads"]
        assert threads <= limits.max_compute_invocations_per_workgroup
        assert threads <= limits.max_compute_workgroup_size_x
        assert len(source.bindings) - 1 <= limits.max_storage_buffers_per_shader_stage
        assert workgroup_bytes(source.wgsl) <= limits.max_compute_workgroup_storage_size
        # The params take a few hundred bytes, where every device binds 16 KiB.
        for name, access in list(source.bindings.items())[1:]:
            _, offset, size = step.ranges[name]
            is_uniform = access == "uniform"
            most = "max_uniform" if is_uniform else "max_storage"
            assert 0 < size <= getattr(limits, f"{most}_buffer_binding_size")
            assert offset % limits.min_storage_buffer_offset_alignment == 0


@contextmanager
def keeping_limits(device):
    """Check every plan that is compiled inside the block."""
    compile_ = Program.__init__

    def checking(program, manager, plan):
        assert_keeps_limits(plan, device._manager.limits)
        compile_(program, manager, plan)

    with mock.patch.object(Program, "__init__", checking):
        yield


def setting_up_every_call():
    """A context in which no call on Tensors repeats an earlier one."""
    return mock.patch("wgpu_ops.host.call.run_on_tensors", return_value=None)


@contextmanager
def noting_shaders():
    """Yield a list of the shaders of the operators set up in the block, whose limits it checks."""
    set_up, shaders = Instance.__init__, []

    def noting(instance, name, infos, program, device, packed=None):
        assert_keeps_limits(program.plan, device._manager.limits)
        shaders.extend(step.shader for step in program.plan.steps if isinstance(step, Dispatch))
        set_up(instance, name, infos, program, device, packed)

    with mock.patch.object(Instance, "__init__", noting), setting_up_every_call():
        yield shaders


@contextmanager
def running_only(*expected):
    """Check that the block runs these templates and no others, and yield its list of shaders."""
    with noting_shaders() as shaders:
        yield shaders
    assert {shader.template for shader in shaders} == set(expected)


def values_of(constant, shaders):
    """The values that a template constant has in those shaders that have it."""
    return {value for shader in shaders for name, value in shader.constants if name == constant}


@contextmanager
def spying_on(method):
    """Record the calls of one method of the runtime, and let them through."""
    with mock.patch.object(
        Connection, method, autospec=True, side_effect=getattr(Connection, method)
    ) as spy:
        yield spy


def run_python(*arguments, cwd=ROOT, **environment):
    """Run Python in a process of its own. A variable set to None is removed."""
    # Such programs compute more than they compile, so they keep lavapipe's optimiser.
    variables = {**os.environ, "GALLIVM_PERF": None, **environment}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={name: value for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=900,
    )


# Dask's scheduler takes port 8787 even without a dashboard, and tests run side by side.
LOCAL_CLUSTER = {
    "n_workers": 2,
    "threads_per_worker": 2,
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}
