"""Validation of the operands and options of ordinary and transposed convolutions."""

from collections.abc import Mapping
from typing import Any

from wgpu_backend.errors import ValidationError

from ..core.checks import check_info, flag, float32_advice, one_of, require, unexpected
from ..core.op import Checker
from ..core.splitting import dense_strides
from ..core.tensor_info import Infos, Quantization, TensorInfo, has_channel_scales, is_integer
from ..kernels.activation import check_activation
from ..kernels.elementwise import RESULT
from ..kernels.windows import Window
from .geometry import check_geometry, check_transposed_geometry
from .info import ConvInfo, ConvTransposeInfo
from .op import ConvOp
from .problem import spatial_fields
from .requantization import CLAMPING, check_requantization

Info = ConvInfo | ConvTransposeInfo

# Maps the type of the weights, which the result shares, to the allowed types of src and the type of
# the bias.
TYPES = {
    "float32": (("float32", "uint8", "int8", "uint16", "int16"), "float32"),
    "float16": (("float16",), "float16"),
    "uint8": (("uint8",), "int32"),
    "int8": (("int8",), "int32"),
}


def _checker(name: str, axes: str, kind: type[Info]) -> Checker:
    return Checker(name, lambda infos, info: check_convolution(axes, infos, check_info(info, kind)))


check_conv2d = _checker("DirectConv2d", "HW", ConvInfo)
check_conv3d = _checker("DirectConv3d", "DHW", ConvInfo)
check_transposed2d = _checker("ConvTranspose2d", "HW", ConvTransposeInfo)
check_transposed3d = _checker("ConvTranspose3d", "DHW", ConvTransposeInfo)


def check_convolution(axes: str, infos: Infos, info: Info) -> ConvOp:
    """Check a convolution over the spatial `axes`, "HW" or "DHW". `infos` may hold dst."""
    is_transposed = isinstance(info, ConvTransposeInfo)
    fast_math = flag("fast_math", info.fast_math)
    _check_types(infos, is_transposed)
    layout, weights_layout = _check_layouts(axes, info)
    src = _sizes_by_letter("src", infos["src"], layout)
    weights = _sizes_by_letter("weights", infos["weights"], weights_layout)
    groups = _check_groups(info.groups, src["C"], None if is_transposed else weights)
    _check_scale_axis(infos["weights"], weights_layout)
    channels = src["C"] // groups
    columns = weights["O"] if is_transposed else weights["O"] // groups
    if weights["I"] != (src["C"] if is_transposed else channels):
        share = "I counts those of all" if is_transposed else f"{channels} in each of"
        in_groups = f" ({share} {groups} groups)" if groups > 1 else ""
        raise ValidationError(
            f"src {infos['src'].shape} has {src['C']} channels{in_groups} as {layout}, but weights "
            f"{infos['weights'].shape} expect {weights['I']} as {weights_layout}. "
            "If their axes are in another order, set layout or weights_layout."
        )
    if "bias" in infos and infos["bias"].shape != (groups * columns,):
        raise ValidationError(
            f"bias has shape {infos['bias'].shape}; expected ({groups * columns},), "
            "one value for each output channel."
        )

    sizes = tuple(src[axis] for axis in axes), tuple(weights[axis] for axis in axes)
    if isinstance(info, ConvTransposeInfo):
        geometry = [*check_transposed_geometry(*sizes, info)]
    else:
        geometry = [*check_geometry(*sizes, info)]
    dst_sizes = {"N": src["N"], "C": groups * columns}
    dst_sizes.update({letter: axis.dst_size for letter, axis in zip(axes, geometry, strict=True)})
    shape = [dst_sizes[letter] for letter in layout]
    dst = TensorInfo(shape, infos["weights"].dtype, _dst_quantization(infos, info))
    activation = check_activation(info.activation)
    requantization, epilogue = None, activation.of(RESULT)
    if dst.dtype.kind != "f":
        requantization = check_requantization(infos, dst, groups * columns, activation)
        # An activation that clamps comes down to the bounds of dst.
        epilogue = RESULT if activation.name in CLAMPING else epilogue

    strides = dict(zip(weights_layout, dense_strides(infos["weights"].shape), strict=True))
    strides["G"] = channels * strides["I"] if is_transposed else columns * strides["O"]
    return ConvOp(
        inputs={name: each for name, each in infos.items() if name != "dst"},
        dst=dst,
        batch=src["N"],
        groups=groups,
        channels=channels,
        columns=columns,
        **spatial_fields([Window()] * (3 - len(axes)) + geometry),
        channels_first=layout[1] == "C",
        weight_strides=tuple(strides.get(letter, 0) for letter in "DHWIGO"),
        epilogue=epilogue,
        requantization=requantization,
        is_transposed=is_transposed,
        fast_math=fast_math and requantization is None,
    )


def _check_groups(groups: Any, channels: int, weights: Mapping[str, int] | None) -> int:
    """Check that `groups` divides the channels, and return it as an int.

    `weights` has the sizes of the weights' axes by letter. It is given only if their O axis counts
    the output channels of all groups.
    """
    if not is_integer(groups) or groups < 1:
        raise unexpected("groups", groups, "an integer of at least 1")
    if channels % int(groups):
        raise ValidationError(
            f"groups is {groups}, which does not divide the {channels} input channels."
        )
    if weights and weights["O"] % int(groups):
        is_like_keras = weights["I"] == groups == channels
        remedy = " Reshape Keras's depthwise (..., C, M) to (..., 1, C * M)."
        raise ValidationError(
            f"groups is {groups}, which does not divide the {weights['O']} output channels."
            + (remedy if is_like_keras else "")
        )
    return int(groups)


def _check_scale_axis(weights: TensorInfo, layout: str) -> None:
    axis = weights.quantization.axis if weights.quantization else None
    if axis is not None and has_channel_scales(weights) and layout[axis] != "O":
        raise ValidationError(
            f"weights has its scales along {layout[axis]} of {layout}; expected O. "
            f"Quantize with Quantization(scales, axis={layout.index('O')})."
        )


def _check_types(infos: Infos, is_transposed: bool) -> None:
    require(infos, "src", "weights")
    src, weights = infos["src"].dtype.name, infos["weights"].dtype.name
    known = [name for name in TYPES if "float" in name or not is_transposed]
    src_types = [*known, *TYPES["float32"][0]]
    for name, dtype, allowed in ("src", src, src_types), ("weights", weights, known):
        if dtype not in allowed:
            raise ValidationError(
                f"{name} is {dtype}; expected one of {', '.join(dict.fromkeys(allowed))}. "
                + float32_advice(infos[name])
            )
    sources, bias = TYPES[weights]
    if src not in sources:
        raise ValidationError(
            f"src is {src} but weights is {weights}, and those types don't mix. "
            "Give both one type, with .astype() or quantize()."
        )
    if "bias" in infos and infos["bias"].dtype.name != bias:
        remedy = f"Cast it with .astype('{bias}')."
        if bias == "int32" and infos["bias"].dtype.kind == "f":
            remedy = "Divide it by src's scale times the weights', and round."
        raise ValidationError(
            f"bias is {infos['bias'].dtype}; expected {bias} beside {weights} weights. {remedy}"
        )
    if infos["src"].quantization and "float" in weights:
        raise ValidationError(f"src is quantised but weights is {weights}. Use dequantize(src).")
    if "dst" in infos and infos["dst"].dtype.name != weights:
        raise ValidationError(f"dst is {infos['dst'].dtype}; expected {weights}, as weights is.")


def _dst_quantization(infos: Infos, info: Info) -> Quantization | None:
    given = info.dst_quantization if isinstance(info, ConvInfo) else None
    dtype = infos["weights"].dtype
    if dtype.kind == "f" and given is not None:
        raise ValidationError(f"dst_quantization is set, but the result is {dtype}. Leave it None.")
    return infos["dst"].quantization if given is None and "dst" in infos else given


def _check_layouts(axes: str, info: Info) -> tuple[str, str]:
    """Return the layouts of src and of the weights, with the defaults filled in."""
    last, first = ("OI", "IO") if isinstance(info, ConvTransposeInfo) else ("IO", "OI")
    default_weights = {f"N{axes}C": axes + last, f"NC{axes}": first + axes}
    layout = f"N{axes}C" if info.layout is None else one_of("layout", info.layout, default_weights)
    weights = default_weights[layout] if info.weights_layout is None else info.weights_layout
    if not isinstance(weights, str) or sorted(weights) != sorted(f"OI{axes}"):
        raise unexpected("weights_layout", weights, f"the letters of 'O{axes}I' in any order")
    return layout, weights


def _sizes_by_letter(name: str, info: TensorInfo, layout: str) -> dict[str, int]:
    if len(info.shape) != len(layout):
        remedy = " Add the missing ones with size 1." if len(info.shape) < len(layout) else ""
        raise ValidationError(
            f"{name} has shape {info.shape}; expected the {len(layout)} axes {layout}.{remedy}"
        )
    return dict(zip(layout, info.shape, strict=True))
