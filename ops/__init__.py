"""Arm Compute Library's GPU operators as WGSL compute shaders. Only the names here are public."""

from wgpu_backend.errors import (
    DeviceError,
    DeviceLostError,
    Error,
    OutOfMemoryError,
    ValidationError,
)
from wgpu_backend.manager import adapters

from .activation import Activation
from .conv.correlate import correlate
from .conv.functions import conv2d, conv3d, conv_transpose2d, conv_transpose3d
from .conv.info import ConvInfo, ConvTransposeInfo
from .conv.operators import ConvTranspose2d, ConvTranspose3d, DirectConv2d, DirectConv3d
from .device import Device, default_device
from .padding.functions import pad
from .padding.info import PadInfo
from .padding.operators import Pad
from .quantization import dequantize, quantize
from .scattering.functions import scatter
from .scattering.info import ScatterInfo
from .scattering.operators import Scatter
from .status import Status
from .tensor import Tensor
from .tensor_info import Quantization, TensorInfo
from .tuning.tuner import tune

__version__ = "0.1.0"

__all__ = [
    "Activation",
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
    "OutOfMemoryError",
    "Pad",
    "PadInfo",
    "Quantization",
    "Scatter",
    "ScatterInfo",
    "Status",
    "Tensor",
    "TensorInfo",
    "ValidationError",
    "adapters",
    "conv2d",
    "conv3d",
    "conv_transpose2d",
    "conv_transpose3d",
    "correlate",
    "default_device",
    "dequantize",
    "pad",
    "quantize",
    "scatter",
    "tune",
]
