"""The sliding windows that ONNX's convolutions and poolings share."""

from typing import Any

from wgpu_backend.errors import ValidationError

from ...conv.geometry import same_padding
from ...conv.info import ConvInfo
from ...core.splitting import Shape
from ...graph.value import Value
from .table import Options

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
SPATIAL: dict[str, Any] = {"ranks": (3, 4, 5), "only": {"auto_pad": AUTO_PADS}}


class NodeWindows:
    """A node's kernel, strides and padding. One spatial axis becomes two, the first of size 1."""

    def __init__(self, options: Options, src: Value, kernel: Shape) -> None:
        self.options, self.rank = options, src.rank - 2
        self.sizes, self.kernel = self.widened(src.shape[2:], 1), self.widened(kernel, 1)
        self.strides, self.dilations = self.per_axis("strides", 1), self.per_axis("dilations", 1)
        self.extents = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]
        self.axes = "DHW"[-len(self.sizes) :]
        self.is_3d = self.rank == 3

    def widened(self, numbers: Any, neutral: int) -> Shape:
        """Check one number for each spatial axis, and put `neutral` before a single one."""
        if len(numbers) != self.rank or not 1 <= self.rank <= 3:
            raise ValidationError(f"{tuple(numbers)} does not suit {self.rank} spatial axes.")
        return (neutral, *numbers) if self.rank == 1 else tuple(numbers)

    def per_axis(self, name: str, neutral: int) -> Shape:
        """Return an attribute that has a number for each spatial axis, `neutral` by default."""
        return self.widened(self.options.integers(name, [neutral] * self.rank), neutral)

    def explicit_padding(self) -> list[tuple[int, int]]:
        """Return the `pads` before and after each spatial axis."""
        pads = self.options.integers("pads", [0] * 2 * self.rank)
        before, after = self.widened(pads[: self.rank], 0), self.widened(pads[self.rank :], 0)
        return list(zip(before, after, strict=True))

    def padding(self) -> list[tuple[int, int]]:
        """Return the padding before and after each spatial axis, from `auto_pad` or `pads`."""
        if not self.options["auto_pad"].startswith("SAME"):
            return self.explicit_padding()
        pairs = map(same_padding, self.sizes, self.strides, self.extents)
        return [(b, a) if self.options["auto_pad"] == "SAME_LOWER" else (a, b) for a, b in pairs]

    def conv_info(self) -> ConvInfo:
        """Return the options of a convolution with these windows."""
        return ConvInfo(
            stride=self.strides,
            padding=self.padding(),
            dilation=self.dilations,
            groups=self.options["group"],
            weights_layout=f"OI{self.axes}",
        )

    def expand(self, value: Value) -> Value:
        """Give an operand with one spatial axis a second."""
        return value.reshape(*value.shape[:2], *self.widened(value.shape[2:], 1))

    def result(self, dst: Value) -> Value:
        """Return the node's output, without any added axis or quantisation."""
        plain = Value(dst.build, dst.ref.viewed(dst.ref.info.shape), dst.order)
        return plain.reshape(*dst.shape[:2], *dst.shape[-self.rank :])
