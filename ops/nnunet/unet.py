"""Builds the graph of a U-Net from its architecture and the weights of its folds."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from wgpu_backend.errors import ValidationError

from ..conv.check import check_conv2d, check_conv3d, check_transposed2d, check_transposed3d
from ..conv.info import ConvInfo, ConvTransposeInfo
from ..core.arrays import Array, Arrays
from ..core.splitting import Shape
from ..core.tensor_info import TensorInfo
from ..graph.builder import GraphBuilder
from ..graph.functions import concatenate
from ..graph.graph import Ref
from ..graph.value import Value
from ..layers.arithmetic import check_activate
from ..layers.normalization import NormInfo, check_batch_norm, check_instance_norm
from ..layers.pooling import PoolInfo, check_pool2d, check_pool3d
from .architecture import Architecture, Stage

# Aliases of other weights, the outputs that only training uses, and a batch norm's counter.
UNUSED = re.compile(r"^decoder\.(encoder|seg_layers)\.|\.all_modules\.|\.num_batches_tracked$")


def mean_of_folds(
    src: Value, architecture: Architecture, classes: int, folds: Mapping[Path, Arrays]
) -> Value:
    """Return the mean of the folds' logits, in one graph so that they share shaders and memory."""
    src = src.astype(src.build.precision).channels_last()
    total = None
    for path, weights in folds.items():
        try:
            logits = _UNet(src.build, architecture, weights).logits(src, classes, 1 / len(folds))
        except ValidationError as error:
            raise ValidationError(f"the weights in {path} do not fit the plans: {error}") from None
        total = logits if total is None else logits + total
    assert total is not None
    return total


def check_finite(path: Path, weights: Arrays, architecture: Architecture) -> None:
    """Refuse a checkpoint in which a weight that the network uses is NaN or infinite."""
    head = f"{_head_of(architecture)}."
    for name, array in weights.items():
        if (name.startswith(head) or not UNUSED.search(name)) and not np.isfinite(array).all():
            raise ValidationError(
                f"the weight {name!r} in {path} holds NaN or infinity, so it gives no labels. The "
                "training may have diverged: choose another checkpoint, or other folds."
            )


def _head_of(architecture: Architecture) -> str:
    """Return the name of the layer that gives the logits."""
    return f"decoder.seg_layers.{len(architecture.decoder_depths) - 1}"


class _UNet:
    """A builder of one fold's network. A layer's `name` is its prefix in the state dict."""

    def __init__(self, build: GraphBuilder, architecture: Architecture, weights: Arrays) -> None:
        self._build, self._architecture, self._weights = build, architecture, weights
        self._rank = len(architecture.stages[0].kernel)
        self._axes, self._ones = "DHW"[-self._rank :], (1,) * self._rank
        self._unread = {name for name in weights if not UNUSED.search(name)}

    def logits(self, src: Value, classes: int, share: float) -> Value:
        """Return the fold's logits times `share`, and refuse any weights that went unused."""
        features = self._decode(self._encode(src))
        last = _head_of(self._architecture)
        logits = self._conv(last, features, Stage(classes, self._ones, self._ones, 1), True, share)
        if self._unread:
            raise ValidationError(f"they have {min(self._unread)!r}, which the plans lack.")
        return logits

    def _encode(self, x: Value) -> list[Value]:
        stages, skips = self._architecture.stages, []
        if self._architecture.is_residual:
            stem = stages[0]._replace(stride=self._ones, depth=1)
            x = self._stack("encoder.stem", x, stem)
        for number, stage in enumerate(stages):
            if self._architecture.is_residual:
                for block in range(stage.depth):
                    own = stage._replace(stride=self._ones) if block else stage
                    x = self._block(f"encoder.stages.{number}.blocks.{block}", x, own)
            else:
                x = self._stack(f"encoder.stages.{number}.0", x, stage)
            skips.append(x)
        return skips

    def _decode(self, skips: list[Value]) -> Value:
        stages, x = self._architecture.stages, skips[-1]
        for number, depth in enumerate(self._architecture.decoder_depths):
            below, stage = stages[-1 - number], stages[-2 - number]
            x = self._upsampled(f"decoder.transpconvs.{number}", x, stage.features, below.stride)
            x = concatenate([x, skips[-2 - number]], 1)
            own = stage._replace(stride=self._ones, depth=depth)
            x = self._stack(f"decoder.stages.{number}", x, own)
        return x

    def _stack(self, name: str, x: Value, stage: Stage) -> Value:
        """Apply `stage.depth` convolutions with norm and activation. Only the first is strided."""
        for number in range(stage.depth):
            own = stage._replace(stride=self._ones) if number else stage
            x = self._activated(self._normed_conv(f"{name}.convs.{number}", x, own))
        return x

    def _block(self, name: str, x: Value, stage: Stage) -> Value:
        """Apply a residual block, whose shortcut is pooled and projected where shapes change."""
        shortcut, has_stride = x, stage.stride != self._ones
        if has_stride:
            pool = check_pool3d if self._rank == 3 else check_pool2d
            shortcut = x.channels_last().apply(pool, PoolInfo("average", stage.stride))
        if x.shape[1] != stage.features:
            projection = stage._replace(kernel=self._ones, stride=self._ones)
            skip = f"{name}.skip.{int(has_stride)}"
            shortcut = self._normed_conv(skip, shortcut, projection, may_have_bias=False)
        x = self._activated(self._normed_conv(f"{name}.conv1", x, stage))
        x = self._normed_conv(f"{name}.conv2", x, stage._replace(stride=self._ones))
        return self._activated(x + shortcut)

    def _activated(self, x: Value) -> Value:
        return x.apply(check_activate, self._architecture.activation)

    def _normed_conv(self, name: str, x: Value, stage: Stage, may_have_bias: bool = True) -> Value:
        has_bias, norm = may_have_bias and self._architecture.has_bias, self._architecture.norm
        x = self._conv(f"{name}.conv", x, stage, has_bias)
        keys = {"weight": "weight", "bias": "bias"} if norm.is_affine else {}
        if norm.is_batch:
            keys |= {"mean": "running_mean", "variance": "running_var"}
        lists = {
            operand: self._constant(f"{name}.norm.{key}", stage.features, dtype="float32")
            for operand, key in keys.items()
        }
        checker = check_batch_norm if norm.is_batch else check_instance_norm
        return x.apply(checker, NormInfo(eps=norm.epsilon), **lists)

    def _conv(self, name: str, x: Value, stage: Stage, has_bias: bool, factor: float = 1) -> Value:
        features, kernel, stride, _ = stage
        self._build.label = name
        info = ConvInfo(
            stride=stride,
            padding=[(size // 2, size // 2) for size in kernel],
            weights_layout=f"OI{self._axes}",
            fast_math=self._build.fast_math,
        )
        weights = self._constant(f"{name}.weight", features, x.shape[1], *kernel, factor=factor)
        bias = self._constant(f"{name}.bias", features, factor=factor) if has_bias else None
        checker = check_conv3d if self._rank == 3 else check_conv2d
        return x.channels_last().apply(checker, info, weights=weights, bias=bias)

    def _upsampled(self, name: str, x: Value, features: int, stride: Shape) -> Value:
        self._build.label = name
        layout, fast_math = f"IO{self._axes}", self._build.fast_math
        info = ConvTransposeInfo(stride=stride, weights_layout=layout, fast_math=fast_math)
        weights = self._constant(f"{name}.weight", x.shape[1], features, *stride)
        bias = self._constant(f"{name}.bias", features) if self._architecture.has_bias else None
        checker = check_transposed3d if self._rank == 3 else check_transposed2d
        return x.channels_last().apply(checker, info, weights=weights, bias=bias)

    def _constant(self, name: str, *shape: int, factor: float = 1, dtype: str = "") -> Ref:
        """Return a weight times `factor`, in `dtype` or else in the model's precision."""
        if name not in self._weights:
            raise ValidationError(f"they lack {name!r}.")
        if self._weights[name].shape != shape:
            raise ValidationError(f"{name!r} has shape {self._weights[name].shape}, not {shape}.")
        self._unread.discard(name)
        data: Array = np.asarray(self._weights[name], np.float32)
        info = TensorInfo(shape, dtype or self._build.precision)
        return Ref.new(info, data if factor == 1 else data * np.float32(factor))
