"""Times wgpu-ops as its users call it. Each function checks an answer, then returns seconds."""

import functools
import io
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

import wgpu_ops as ops
from wgpu_backend.limits import Limits
from wgpu_ops.cli import main

from .host import run_watched, watching_memory
from .timing import SHORT_BATCH_SECONDS, Seconds, best_of, seconds_for, seconds_per_call
from .workloads.attention import Attention
from .workloads.base import UnsupportedError, WrongAnswerError
from .workloads.calls import Call, Node
from .workloads.components import Components
from .workloads.conv import INT8_STEP, Conv, TransposedConv
from .workloads.files import AFFINE, File, Folder
from .workloads.jobs import OVERLAP, WINDOW, Filter, Scan, Start, without_compiled_shaders
from .workloads.linear import Linear
from .workloads.microscopy import Nuclei
from .workloads.networks import (
    ROUGH_TOLERANCE,
    TOLERANCE,
    CompiledNetwork,
    Network,
    QuantizedNetwork,
    ResidentNetwork,
)
from .workloads.pad import Pad
from .workloads.scatter import Scatter
from .workloads.segmentation import WGPU_OPS, Segmentation
from .workloads.sizes import NewSizes
from .workloads.totalsegmentator import Total

# WebGPU's default limits, except the buffer size. The other two limits are not WebGPU's.
WEBGPU_DEFAULTS = {
    name: value
    for name, value in Limits().by_name().items()
    if name not in ("max-buffer-size", "max-loop-iterations", "max-work-per-submission")
}


def convolve(workload: Conv, device: ops.Device | None = None, fast_math: bool = False) -> float:
    """Time a convolution in float32 or float16."""
    arrays = [array.astype(workload.dtype, copy=False) for array in workload.arrays()]
    src, weights = uploaded(arrays, device)
    return time_layer(workload, src, weights, fast_math=fast_math)


def with_fast_math(workload: Conv) -> float:
    """Time a convolution with `fast_math`."""
    return convolve(workload, fast_math=True)


def within_defaults(workload: Conv | Scatter) -> float:
    """Time a workload on a device with WebGPU's default limits and no optional features."""
    with ops.Device(limits=WEBGPU_DEFAULTS, features=[]) as device:
        if isinstance(workload, Scatter):
            return scatter(workload, device)
        return convolve(workload, device, fast_math=True)


def tuned(workload: Conv) -> float:
    """Time a convolution after tuning it afresh, in a temporary cache that spares the user's."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, WGPU_OPS_CACHE=folder),
        ops.Device() as device,
        ops.tune(),
    ):
        return convolve(workload, device, fast_math=True)


def on_dawn(workload: Conv | Scan | ResidentNetwork) -> float:
    """Time a convolution, or a scan or a network in float16, on the Dawn runtime."""
    if isinstance(workload, Scan):
        return scan(workload, "dawn", "float16")
    with ops.Device(runtime="dawn") as device:
        if isinstance(workload, ResidentNetwork):
            return resident_network(workload, device, "float16")
        return convolve(workload, device)


def convolve_narrow(workload: Conv, device: ops.Device | None = None) -> float:
    """Time a convolution in int8, or in float16 without matrix units."""
    if workload.dtype == "float16":
        with ops.Device(runtime="wgpu") as plain:
            return convolve(workload, device or plain)
    src, weights = workload.arrays()
    # As frameworks quantise: a zero point for activations, and symmetric weights by channel.
    scales = np.abs(weights).reshape(-1, workload.columns).max(axis=0) / 127
    return time_layer(
        workload,
        ops.quantize(src, ops.Quantization(1 / 250, -2), "int8", device=device),
        ops.quantize(weights, ops.Quantization(scales, axis=-1), "int8", device=device),
        ops.Quantization(INT8_STEP),
    )


def time_layer(
    workload: Conv,
    src: ops.Tensor,
    weights: ops.Tensor,
    levels: ops.Quantization | None = None,
    *,
    fast_math: bool = False,
) -> float:
    """Check and time a convolution of uploaded tensors. `levels` quantises an int8 result."""
    conv = ops.DirectConv2d() if workload.rank == 2 else ops.DirectConv3d()
    info = ops.ConvInfo(
        stride=workload.stride,
        padding=workload.padding,
        dilation=workload.dilation,
        groups=workload.groups,
        dst_quantization=levels,
        fast_math=fast_math,
    )
    conv.configure(src, weights, info=info)
    tensors = src, weights, conv.run()
    workload.check(*((ops.dequantize(t) if levels else t).numpy() for t in tensors))
    return seconds_per_call(conv.run, src.device.synchronize)


def convolve_transposed(workload: TransposedConv, device: ops.Device | None = None) -> float:
    """Time a 3D transposed convolution."""
    arrays, conv = workload.arrays(), ops.ConvTranspose3d()
    info = ops.ConvTransposeInfo(
        stride=workload.stride,
        padding=workload.padding,
        output_padding=workload.output_padding,
        weights_layout="DHWIO",
    )
    conv.configure(*uploaded(arrays, device), info=info)
    dst = conv.run()
    workload.check(*arrays, dst.numpy())
    return seconds_per_call(conv.run, dst.device.synchronize)


def linear(workload: Linear) -> float:
    """Time a fully connected layer."""
    arrays, operator = workload.arrays(), ops.Linear()
    operator.configure(*uploaded(arrays, None))
    dst = operator.run()
    workload.check(*arrays, dst.numpy())
    return seconds_per_call(operator.run, dst.device.synchronize)


def attention(workload: Attention) -> float:
    """Time attention, from Tensors to a Tensor."""
    arrays = workload.arrays()
    call = functools.partial(ops.attention, *uploaded(arrays, None))
    workload.check(arrays, call().numpy())
    return seconds_per_call(call, ops.default_device().synchronize)


def pad(workload: Pad, device: ops.Device | None = None) -> float:
    """Time a pad."""
    src, operator = workload.array(), ops.Pad()
    operator.configure(*uploaded([src], device), None, ops.PadInfo(workload.padding, workload.mode))
    dst = operator.run()
    workload.check(src, dst.numpy())
    return seconds_per_call(operator.run, dst.device.synchronize)


def scatter(workload: Scatter, device: ops.Device | None = None) -> float:
    """Time a scatter that adds in place."""
    arrays, operator = workload.arrays(), ops.Scatter()
    dst = ops.Tensor.from_numpy(np.zeros(workload.shape, np.float32), device=device)
    info = ops.ScatterInfo("add", deterministic=workload.deterministic)
    operator.configure(dst, *uploaded(arrays, device), dst, info)
    workload.check(*arrays, operator.run().numpy(), exact=workload.deterministic)
    return seconds_per_call(operator.run, dst.device.synchronize)


def call(workload: Call) -> float:
    """Time a single call, and count the bytes of its operands and its result."""
    arrays = workload.arrays()
    run = bound_call(workload, arrays)
    workload.check(arrays, result := np.asarray(run()))
    seconds = seconds_per_call(run, ops.default_device().synchronize, SHORT_BATCH_SECONDS)
    return Seconds(seconds, moved_bytes=sum(array.nbytes for array in (*arrays, result)))


def bound_call(workload: Call, arrays: Sequence[NDArray[Any]]) -> Callable[[], Any]:
    """Return the function that makes a call on these operands, once they are where it wants."""
    row, operands = workload.row, list[Any](arrays)
    if not workload.is_on_host:
        operands = [ops.Tensor.from_numpy(arrays[0], row.quantization), *uploaded(arrays[1:], None)]
    if isinstance(row.ours, Node):
        proto = row.ours.model(arrays, workload.images)
        model = ops.Model.load(proto, precision=workload.dtype)
        feeds = {spec.name: each for spec, each in zip(model.inputs, operands, strict=True)}
        name, on_device = model.outputs[0].name, not workload.is_on_host
        return lambda: model.run(feeds, on_device=on_device)[name]
    options = dict(row.options)
    if row.images:
        axes = "DHW"[5 - arrays[0].ndim :]
        options["layout"] = f"N{axes}C" if workload.is_channels_last else f"NC{axes}"
    return functools.partial(row.ours, *operands, **options)


def network(workload: Network) -> float:
    """Time a network from a host array to a host array."""
    with _exported(workload) as path:
        model = ops.Model.load(path, fast_math=True)
    src = workload.array()
    workload.check(model(src))
    return seconds_per_call(lambda: model(src), model.device.synchronize)


def resident_network(
    workload: ResidentNetwork, device: ops.Device | None = None, precision: str = "float32"
) -> float:
    """Time a network whose input and result stay on the device."""
    with _exported(workload) as path:
        model = ops.Model.load(path, device, precision, fast_math=True)
    (src,) = uploaded([workload.array()], device)
    workload.check(model(src), TOLERANCE if precision == "float32" else ROUGH_TOLERANCE)
    return seconds_per_call(lambda: model(src, on_device=True), model.device.synchronize)


def quantized_network(workload: QuantizedNetwork) -> float:
    """Time a quantised network on the device, and its float32 original without `fast_math`."""
    (src,), times = uploaded([workload.array()], None), []
    with _exported(workload) as path:
        original, model = ops.Model.load(path), ops.Model.load(narrow := workload.quantize(path))
        workload.check(original(src))
        workload.check_as_onnx_runtime(narrow, model(src))
    for each in model, original:
        run = functools.partial(each, src, on_device=True)
        times.append(seconds_per_call(run, model.device.synchronize))
    return Seconds(times[0], float32_seconds=times[1])


def compiled_network(workload: CompiledNetwork) -> float:
    """Time a module under `torch.compile`, its first result, and a `Model` from array to array."""
    as_model = network(workload)
    import torch

    module = torch.compile(workload.module(), backend="wgpu", options={"fast_math": True})
    run = functools.partial(module, torch.from_numpy(workload.array()))
    with torch.inference_mode():
        first = seconds_for(run)
        with ops.default_device().profile() as profile:
            workload.check(run().numpy())
        if "Conv" not in str(profile):
            raise WrongAnswerError("it did not run on the device")
        return Seconds(seconds_per_call(run, lambda: None), first_run=first, model_seconds=as_model)


def file(workload: File) -> float:
    """Time `read_image` into memory, or `Image.save`, which waits for the disk."""
    with workload.saved() as (path, voxels):
        workload.check(voxels, ops.read_image(path).array)
        if not workload.is_written:
            return best_of(lambda: np.require(ops.read_image(path).array, requirements="W"))
        paths = (path.with_name(f"{number}{path.name}") for number in itertools.count())
        return best_of(lambda: ops.Image(voxels, AFFINE).save(next(paths)))


def folder(workload: Folder) -> float:
    """Time the second `wgpu-ops run` of this process, which loads and plans the model again."""
    with _exported(workload.network) as path, workload.written() as root:
        flags = ["--scale", "zscore", "--argmax", "--fast-math", "--overwrite"]
        flags += [flag.format(root) for flag in workload.flags]
        command = ["run", str(path), str(root / "scans"), "-o", str(root / "labels"), *flags]
        with redirect_stderr(io.StringIO()):
            seconds = best_of(lambda: main(command), tries=1)
        workload.check(root)
    return seconds


def count_nuclei(workload: Nuclei) -> float:
    """Time `wgpu-ops run` as `folder` does, and as a whole process for the figure `process`."""
    with workload.written() as (image, table), redirect_stderr(io.StringIO()):
        files = workload.package, image, "-o", image.with_name("nuclei.ome.zarr"), "--table", table
        command = ["run", *map(str, files), "--threshold", "--instances", "--fast-math"]
        seconds = best_of(lambda: main(command), tries=1)
        whole = run_watched([*WGPU_OPS, *command])
        count = workload.count_in(table, "voxels")
    return Seconds(seconds, process=whole.seconds, objects=count, **whole.memory)


def new_sizes(workload: NewSizes) -> float:
    """Time a network's first result at each new size, which includes planning and compiling."""
    free = {"x": {axis: f"size_{axis}" for axis in range(2, len(workload.network.shape))}}
    with _exported(workload.network, input_names=["x"], dynamic_axes=free) as path:
        return workload.seconds_of(ops.Model.load(path, fast_math=True), TOLERANCE)


def scan(workload: Scan, runtime: str | None = None, precision: str = "float32") -> float:
    """Time a scan in sliding windows, and measure its memory and its agreement with MONAI.

    Memory is the peak that the job adds to the scan and its labels, the model included.
    """
    src, labels = workload.array(), np.ones((1, *workload.size), np.uint8)
    with _exported(workload.network) as path, ops.Device(runtime=runtime) as device:
        with watching_memory() as host_bytes:
            model = ops.Model.load(path, device, precision, fast_math=True)
            run = functools.partial(model, window=WINDOW, overlap=OVERLAP, argmax=True)
            run(src[:, :, : 2 * WINDOW], out=labels[:, : 2 * WINDOW])
            seconds = seconds_for(lambda: run(src, out=labels))
        device_bytes = device._manager.pool.peak_bytes
        if workload.fits_monai:  # A larger one takes too long to repeat.
            seconds = best_of(lambda: run(src))
        # No public call runs the network with nothing around it.
        network = model._runner.plans.latest
        network_seconds = seconds_per_call(lambda: network.enqueue({}, None), device.synchronize)
    return Seconds(
        seconds,
        share=workload.windows * network_seconds / seconds,
        agreement=workload.agreement(labels),
        device_bytes=device_bytes,
        host_bytes=host_bytes(),
    )


def segment(workload: Segmentation) -> float:
    """Time `wgpu-ops segment` as a whole process, by the best of its second and third runs.

    The first run finds the driver's shader cache empty, and its time is the figure `first_run`.
    """
    with workload.case() as case, without_compiled_shaders():
        first, *runs = (run_watched(case.command("ours.nii.gz")) for _ in range(3))
        case.labels("ours.nii.gz")
    return Seconds(min(run.seconds for run in runs), first_run=first.seconds, **runs[-1].memory)


def totalsegmentator(workload: Total) -> float:
    """Time `wgpu-ops totalsegmentator` as `segment` is timed."""
    output = "ours.nii.gz" if "--ml" in workload.flags else "ours"
    with workload.case() as case:
        _, *runs = (run_watched(workload.command(case, output)) for _ in range(3))
        if "--ml" in workload.flags:
            case.labels(output)
        else:
            workload.check_masks(case, output)
    return Seconds(min(run.seconds for run in runs), **runs[-1].memory)


def start(workload: Start) -> float:
    """Time a new process from its first import to a network's first result."""
    program = "import wgpu_ops as ops\nresult = ops.Model.load(path, fast_math=True)(src)"
    with _exported(workload.network) as path:
        return workload.seconds_of(program, path, TOLERANCE)


def correlate(workload: Filter) -> float:
    """Time `correlate` from a host array to a host array."""
    volume, kernel = workload.arrays()
    workload.check(volume, kernel, ops.correlate(volume, kernel))
    return best_of(lambda: ops.correlate(volume, kernel))


def label(workload: Components) -> float:
    """Time `label`, from a Tensor to a Tensor or from a host array to a host array."""
    mask, connectivity = workload.mask(), workload.connectivity
    src = mask if workload.is_on_host else ops.Tensor.from_numpy(mask)
    labels, count = ops.label(src, connectivity)
    workload.check(mask, np.asarray(labels), count)
    if workload.is_on_host:
        return best_of(lambda: ops.label(src, connectivity))
    return seconds_per_call(lambda: ops.label(src, connectivity), ops.default_device().synchronize)


def _exported(workload: Network, **options: Any) -> AbstractContextManager[Path]:
    if not (find_spec("torch") and find_spec("onnx")):
        raise UnsupportedError("the networks are exported by PyTorch, with onnx")
    return workload.exported(**options)


def uploaded(arrays: Iterable[NDArray[Any]], device: ops.Device | None) -> list[ops.Tensor]:
    """Upload each array to a Tensor on the device."""
    return [ops.Tensor.from_numpy(array, device=device) for array in arrays]
