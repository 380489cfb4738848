"""Arm Compute Library's GPU operators as WGSL compute shaders. Only the names here are public."""

from wgpu_backend.adapter import Adapter
from wgpu_backend.errors import (
    DeviceError,
    DeviceLostError,
    Error,
    OutOfMemoryError,
    ValidationError,
)

from .conv.correlate import correlate
from .conv.functions import conv2d, conv3d, conv_transpose2d, conv_transpose3d
from .conv.info import ConvInfo, ConvTransposeInfo
from .conv.operators import ConvTranspose2d, ConvTranspose3d, DirectConv2d, DirectConv3d
from .conv.tuning.tuner import tune
from .core.checks import Status
from .core.device import Device, default_device
from .core.profiling import Profile
from .core.tensor import Tensor
from .core.tensor_info import Quantization, TensorInfo
from .core.verdicts.choice import adapters
from .files.image import Image, read_image
from .kernels.activation import Activation
from .labelling.interface import label
from .layers.arithmetic import (
    Activate,
    Arithmetic,
    ArithmeticInfo,
    activate,
    add,
    div,
    maximum,
    minimum,
    mul,
    prelu,
    sub,
)
from .layers.attention import attention
from .layers.elementwise import where
from .layers.indexing import gather
from .layers.layer_norm import layer_norm
from .layers.matmul import Linear, MatMul, MatMulInfo, linear, matmul
from .layers.movement import (
    Cat,
    CatInfo,
    Permute,
    PermuteInfo,
    Slice,
    SliceInfo,
    cat,
    permute,
    strided_slice,
)
from .layers.normalization import (
    BatchNorm,
    GroupNorm,
    InstanceNorm,
    NormInfo,
    batch_norm,
    group_norm,
    instance_norm,
)
from .layers.pooling import Pool2d, Pool3d, PoolInfo, avg_pool2d, avg_pool3d, max_pool2d, max_pool3d
from .layers.quantization import dequantize, quantize
from .layers.reductions import (
    Argmax,
    ArgmaxInfo,
    Mean,
    MeanInfo,
    Softmax,
    SoftmaxInfo,
    amax,
    amin,
    argmax,
    mean,
    softmax,
)
from .layers.reductions import sum as sum
from .layers.resampling import Interpolate, InterpolateInfo, interpolate, resample
from .layers.warping import grid_sample
from .nnunet.interfaces.predictor import nnUNetPredictor
from .nnunet.model import NnUNet
from .onnx.model import Model
from .onnx.session import InferenceSession
from .onnx.specs import Spec
from .padding.check import PadInfo
from .padding.interface import Pad, pad
from .pipeline.pipeline import Pipeline
from .pipeline.result import Result
from .scattering.check import ScatterInfo
from .scattering.interface import Scatter, scatter

__version__ = "0.1.0"

# `sum` is public but not listed, so that `import *` does not shadow the built-in.
__all__ = [
    "Activate",
    "Activation",
    "Adapter",
    "Argmax",
    "ArgmaxInfo",
    "Arithmetic",
    "ArithmeticInfo",
    "BatchNorm",
    "Cat",
    "CatInfo",
    "ConvInfo",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "ConvTransposeInfo",
    "Device",
    "DeviceError",
    "DeviceLostError",
    "DirectConv2d",
    "DirectConv3d",
    "Error",
    "GroupNorm",
    "Image",
    "InferenceSession",
    "InstanceNorm",
    "Interpolate",
    "InterpolateInfo",
    "Linear",
    "MatMul",
    "MatMulInfo",
    "Mean",
    "MeanInfo",
    "Model",
    "NnUNet",
    "NormInfo",
    "OutOfMemoryError",
    "Pad",
    "PadInfo",
    "Permute",
    "PermuteInfo",
    "Pipeline",
    "Pool2d",
    "Pool3d",
    "PoolInfo",
    "Profile",
    "Quantization",
    "Result",
    "Scatter",
    "ScatterInfo",
    "Slice",
    "SliceInfo",
    "Softmax",
    "SoftmaxInfo",
    "Spec",
    "Status",
    "Tensor",
    "TensorInfo",
    "ValidationError",
    "activate",
    "adapters",
    "add",
    "amax",
    "amin",
    "argmax",
    "attention",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "cat",
    "conv2d",
    "conv3d",
    "conv_transpose2d",
    "conv_transpose3d",
    "correlate",
    "default_device",
    "dequantize",
    "div",
    "gather",
    "grid_sample",
    "group_norm",
    "instance_norm",
    "interpolate",
    "label",
    "layer_norm",
    "linear",
    "matmul",
    "max_pool2d",
    "max_pool3d",
    "maximum",
    "mean",
    "minimum",
    "mul",
    "nnUNetPredictor",
    "pad",
    "permute",
    "prelu",
    "quantize",
    "read_image",
    "resample",
    "scatter",
    "softmax",
    "strided_slice",
    "sub",
    "tune",
    "where",
]
