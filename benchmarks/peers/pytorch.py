"""Times PyTorch on CUDA, taking the fastest of its memory layouts and equivalent calls.

float32 is strict, without TF32, unless a function says otherwise.
"""

import dataclasses
import functools
import os
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from ..timing import SHORT_BATCH_SECONDS, Seconds, best_of, seconds_for, seconds_per_call
from ..workloads.attention import Attention
from ..workloads.base import UnsupportedError
from ..workloads.calls import Call
from ..workloads.conv import TOLERANCES, Conv, TransposedConv, channels_first
from ..workloads.files import Folder
from ..workloads.jobs import Scan, Start
from ..workloads.linear import Linear
from ..workloads.networks import ROUGH_TOLERANCE, TOLERANCE, Network, ResidentNetwork
from ..workloads.pad import Pad
from ..workloads.scatter import Scatter
from ..workloads.sizes import NewSizes

CALLS_PER_GRAPH = 8

if not torch.cuda.is_available():
    raise UnsupportedError("it has no CUDA device")

torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False


def convolve(workload: Conv) -> float:
    """Time a convolution through cuDNN."""
    functional = torch.nn.functional
    return time_layer(workload, functional.conv2d if workload.rank == 2 else functional.conv3d)


def with_tf32(workload: Conv | Scan | ResidentNetwork) -> float:
    """Time a workload with TF32, which rounds as coarsely as float16.

    TF32 is PyTorch's default for convolutions, and takes one more line for matrix products.
    """
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    if isinstance(workload, Scan):
        return scan(workload)
    if isinstance(workload, ResidentNetwork):
        return resident_network(workload, ROUGH_TOLERANCE)
    return convolve(dataclasses.replace(workload, tolerance=TOLERANCES["float16"]))


def convolve_narrow(workload: Conv) -> float:
    """Time a convolution in float16. PyTorch has none in int8 on CUDA."""
    if workload.dtype != "float16":
        raise UnsupportedError("PyTorch has no 8-bit convolution on CUDA")
    return convolve(workload)


def convolve_transposed(workload: TransposedConv) -> float:
    """Time a 3D transposed convolution."""
    function = torch.nn.functional.conv_transpose3d
    return time_layer(workload, functools.partial(function, output_padding=workload.output_padding))


def time_layer(workload: Conv, function: Callable[..., Any]) -> float:
    """Check and time a convolution with channels first and last, and return the faster time."""
    src, weights = (array.astype(workload.dtype, copy=False) for array in workload.arrays())
    planar = channels_first(
        src, weights.swapaxes(-1, -2) if isinstance(workload, TransposedConv) else weights
    )
    is_2d = workload.rank == 2
    times = []
    for layout in torch.contiguous_format, torch.channels_last if is_2d else torch.channels_last_3d:
        layer = functools.partial(
            function,
            *(torch.from_numpy(array).cuda().contiguous(memory_format=layout) for array in planar),
            stride=workload.stride,
            padding=workload.padding,
            dilation=workload.dilation,
            groups=workload.groups,
        )
        workload.check(src, weights, np.moveaxis(layer().cpu().numpy(), 1, -1))
        times.append(seconds_in_graph(layer))
    return min(times)


def linear(workload: Linear) -> float:
    """Time a fully connected layer."""
    arrays = workload.arrays()
    tensors = (torch.from_numpy(array).cuda() for array in arrays)
    call = functools.partial(torch.nn.functional.linear, *tensors)
    workload.check(*arrays, call().cpu().numpy())
    return seconds_in_graph(call)


def attention(workload: Attention) -> float:
    """Time attention with the kernel that PyTorch chooses."""
    arrays = workload.arrays()
    tensors = (torch.from_numpy(array).cuda() for array in arrays)
    call = functools.partial(torch.nn.functional.scaled_dot_product_attention, *tensors)
    workload.check(arrays, call().cpu().numpy())
    return seconds_in_graph(call)


def pad(workload: Pad) -> float:
    """Time a pad, or a plain copy if the margin is 0."""
    src = workload.array()
    images = torch.from_numpy(src).cuda()
    if workload.is_channels_last:
        images = images.permute(0, 3, 1, 2)
    call = functools.partial(torch.nn.functional.pad, images, [workload.margin] * 4, workload.mode)
    if workload.margin == 0:
        call = functools.partial(torch.empty_like(images).copy_, images)
    dst = call().cpu().numpy()
    workload.check(src, np.moveaxis(dst, 1, -1) if workload.is_channels_last else dst)
    return seconds_in_graph(call)


def scatter(workload: Scatter) -> float:
    """Time `index_add_` with both index types and `scatter_add_`, and return the fastest."""
    arrays = workload.arrays()
    updates, indices = (torch.from_numpy(array).cuda() for array in arrays)
    dst = torch.zeros(workload.shape, device="cuda")
    spread = indices.long().view(-1, *[1] * (dst.ndim - 1)).expand_as(updates)
    torch.use_deterministic_algorithms(workload.deterministic)
    times = []
    for call in (
        functools.partial(dst.index_add_, 0, indices, updates),
        functools.partial(dst.index_add_, 0, indices.long(), updates),
        functools.partial(dst.scatter_add_, 0, spread, updates),
    ):
        dst.zero_()
        workload.check(*arrays, call().cpu().numpy(), exact=False)
        times.append(seconds_per_call(call, torch.cuda.synchronize))
    torch.use_deterministic_algorithms(False)
    return min(times)


def call(workload: Call) -> float:
    """Time a single eager call, with its transfers if the operands are on the host."""
    arrays, peer = workload.arrays(), workload.peer()
    on_host = workload.channels_first([torch.from_numpy(array) for array in arrays])

    def from_host() -> Any:
        return peer(*(each.cuda() for each in on_host)).cpu()

    from_device = functools.partial(peer, *(each.cuda() for each in on_host))
    with torch.inference_mode():
        workload.check(arrays, workload.as_ours(from_host()).numpy())
        run = from_host if workload.is_on_host else from_device
        return seconds_per_call(run, torch.cuda.synchronize, SHORT_BATCH_SECONDS)


def seconds_in_graph(call: Callable[[], object], calls: int = CALLS_PER_GRAPH) -> float:
    """Return the time per call when replayed in a CUDA graph, which hides the launch overhead."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    return seconds_per_call(graph.replay, torch.cuda.synchronize) / calls


def network(workload: Network) -> float:
    """Time a network from a host array to a host array."""
    src, times = workload.array(), []
    for layout in torch.contiguous_format, _channels_last(workload):
        module = _module(workload, layout)

        def host_to_host(module: Any = module) -> Any:
            with torch.inference_mode():
                return module(torch.from_numpy(src).cuda()).cpu().numpy()

        workload.check(host_to_host())
        times.append(seconds_per_call(host_to_host, torch.cuda.synchronize))
    return min(times)


def resident_network(
    workload: ResidentNetwork, tolerance: float = TOLERANCE, dtype: Any = torch.float32
) -> float:
    """Time a network whose input and result stay on the device, also as a CUDA graph if it can."""
    times = []
    for layout in torch.contiguous_format, _channels_last(workload):
        run = functools.partial(_module(workload, layout, dtype), _input(workload, layout, dtype))
        with torch.inference_mode():
            workload.check(run().float().cpu().numpy(), tolerance)
            times.append(seconds_per_call(run, torch.cuda.synchronize))
            if workload.can_be_captured:
                times.append(seconds_in_graph(run, calls=1))
    return min(times)


def new_sizes(workload: NewSizes) -> float:
    """Time the first result at each new size, without the search of `cudnn.benchmark`."""
    module = _module(workload.network, torch.contiguous_format)
    flags = torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False)
    with flags, torch.inference_mode():
        return workload.seconds_of(
            lambda src: module(torch.from_numpy(src).cuda()).cpu().numpy(), TOLERANCE
        )


def folder(workload: Folder) -> float:
    """Time a loop over the scans with nibabel, once the network is warm. It has no other files."""
    if workload.flags:
        raise UnsupportedError("it writes no table or preview")
    import nibabel

    module = _module(workload.network, torch.contiguous_format)

    def run() -> None:
        for path in root.glob("scans/*"):
            scan = nibabel.load(path)
            labels = workload.labels_of(module, torch.from_numpy(np.asarray(scan.dataobj)).cuda())
            image = nibabel.Nifti1Image(labels.cpu().numpy(), scan.affine)
            nibabel.save(image, root / "labels" / path.name)

    with workload.written() as root, torch.inference_mode():
        workload.labels_of(module, torch.rand(workload.size, device="cuda"))
        seconds = seconds_for(run)
        workload.check(root)
    return seconds


def in_half(workload: ResidentNetwork) -> float:
    """Time a network whose weights and input are converted to float16."""
    return resident_network(workload, ROUGH_TOLERANCE, torch.float16)


def compiled(workload: ResidentNetwork) -> float:
    """Time a network under `torch.compile` with its CUDA graphs, autocast and channels last."""
    torch.backends.cudnn.allow_tf32 = True
    with torch.autocast("cuda"):
        return _time_compiled(workload, torch.float32)


def compiled_in_half(workload: Scan | ResidentNetwork) -> float:
    """Time a network that is cast to float16 and then compiled, which is PyTorch's fastest form."""
    if isinstance(workload, ResidentNetwork):
        return _time_compiled(workload, torch.float16)
    _require_monai(workload)
    module = _compile(workload.network, torch.float16)
    layout = torch.channels_last_3d
    return _time_windows(workload, lambda window: module(window.half(memory_format=layout)))


def _time_compiled(workload: ResidentNetwork, dtype: Any) -> float:
    src = _input(workload, _channels_last(workload), dtype)
    run = functools.partial(_compile(workload, dtype), src)
    with torch.inference_mode():
        workload.check(run().float().cpu().numpy(), ROUGH_TOLERANCE)
        return seconds_per_call(run, torch.cuda.synchronize)


def _compile(workload: Network, dtype: Any) -> Any:
    # Otherwise the compiler remembers the last network's shapes, and compiles for varying ones.
    torch.compiler.reset()
    return torch.compile(_module(workload, _channels_last(workload), dtype), mode="reduce-overhead")


def _module(workload: Network, layout: Any, dtype: Any = torch.float32) -> Any:
    return workload.module().to("cuda", dtype, memory_format=layout)


def _input(workload: Network, layout: Any, dtype: Any) -> Any:
    return torch.from_numpy(workload.array()).to("cuda", dtype, memory_format=layout)


def _channels_last(workload: Network) -> Any:
    return torch.channels_last if len(workload.shape) == 4 else torch.channels_last_3d


def scan(workload: Scan) -> float:
    """Time a scan through MONAI's sliding windows."""
    _require_monai(workload)
    layouts = torch.contiguous_format, torch.channels_last_3d
    return min(_time_windows(workload, _module(workload.network, layout)) for layout in layouts)


def _require_monai(workload: Scan) -> None:
    if not (workload.fits_monai and find_spec("monai")):
        raise UnsupportedError("MONAI is not installed, or its sums would take tens of gigabytes")


def _time_windows(workload: Scan, network: Callable[[Any], Any]) -> float:
    job = functools.partial(workload.with_monai, network, workload.array())
    agreement = workload.agreement(job())
    return Seconds(best_of(job), agreement=agreement)


def with_autocast(workload: Scan | ResidentNetwork) -> float:
    """Time a workload under autocast, with TF32 allowed."""
    # A graph would hold on to the cache's casts of the weights after they are freed.
    with torch.autocast("cuda", cache_enabled=isinstance(workload, Scan)):
        return with_tf32(workload)


def start(workload: Start) -> float:
    """Time a new process up to its first result, with PyTorch's defaults and so in TF32."""
    program = (
        "import torch\nnetwork = torch.load(path, weights_only=False).cuda()\n"
        "with torch.inference_mode(): result = network(torch.from_numpy(src).cuda()).cpu().numpy()"
    )
    with tempfile.TemporaryDirectory() as folder:
        torch.save(workload.network.module(), path := Path(folder, "net.pt"))
        # The pickle names the benchmark's classes.
        with mock.patch.dict(
            os.environ, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path))
        ):
            return workload.seconds_of(program, path, tolerance=1e-2)
