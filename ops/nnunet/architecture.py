"""The U-Net that a configuration of the plans describes, and the trainers known to build it."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ..core.splitting import Shape
from ..kernels.activation import Activation
from .fields import Fields, are_sizes, is_list, is_size, repeated

MAX_STAGES, MAX_DEPTH, MAX_FEATURES, MAX_KERNEL = 16, 64, 8192, 15
PLAIN, RESIDUAL = "PlainConvUNet", "ResidualEncoderUNet"
# The layers that the preset has, and that plans from before nnU-Net 2.3 imply.
USUAL_LAYERS = {"conv_bias": True, "norm_op_kwargs": {"affine": True}, "nonlin": "LeakyReLU"}
# nnU-Net's fine-tuning knows this network by its name alone, and ignores any arch_kwargs.
PRESET = "ResEncL"
PRESET_OPTIONS = USUAL_LAYERS | {
    "n_stages": 6,
    "features_per_stage": [32, 64, 128, 256, 320, 320],
    "kernel_sizes": 3,
    "strides": [1, 2, 2, 2, 2, 2],
    "n_blocks_per_stage": [1, 3, 4, 6, 6, 6],
    "n_conv_per_stage_decoder": 1,
    "conv_op": "Conv3d",
    "norm_op": "InstanceNorm3d",
}
# Maps PyTorch's class to the activation's name here, and the keyword of its parameter, if any.
ACTIVATIONS = {
    "LeakyReLU": ("leaky_relu", "negative_slope"),
    "ELU": ("elu", "alpha"),
    "ReLU": ("relu", ""),
    "GELU": ("gelu", ""),
    "SiLU": ("swish", ""),
}
DEFAULT_EPSILON = 1e-5
# The one trainer of nnU-Net's own that changes these networks, whatever the plans say.
BATCH_NORM_TRAINER = "nnUNetTrainerBN"
# The trainers of nnU-Net 2.8.1, without the prefix "nnUNetTrainer". Architecture handles BN's norm.
_ENDINGS = (
    *("", "BN", "NoDeepSupervision", "_warmup", "CosAnneal"),
    *("Benchmark_5epochs", "Benchmark_5epochs_noDataLoading"),
    *("DA5", "DA5ord0", "DA5Segord0", "DA5_10epochs", "NoDA", "_noDummy2DDA"),
    *("_DASegOrd0", "_DASegOrd0_NoMirroring", "NoMirroring"),
    *(f"_onlyMirror01{end}" for end in ("", "_1500ep", "_DASegOrd0", "_DA5")),
    *(f"{name}{rate}" for name in ("Adam", "VanillaAdam", "Adan") for rate in ("", "1en3", "3en4")),
    *("Adan1en1", "AdanCosAnneal", "_1epoch"),
    *(f"_{n}epochs" for n in (5, 10, 20, 50, 100, 250, 500, 750, 2000, 4000, 8000)),
    *(f"_{n}epochs_NoMirroring" for n in (250, 2000, 4000, 8000)),
    *("DiceLoss", "DiceCELoss_noSmooth", "CELoss", "CELoss_5epochs"),
    *("Topk10Loss", "Topk10LossLS01", "DiceTopK10Loss"),
    *(f"_probabilisticOversampling{end}" for end in ("", "_033", "_010")),
    # TotalSegmentator's.
    *("_MOSAIC_1k_QuarterLR_NoMirroring", "DiceTopK10Loss_2000epochs", "SkeletonRecall"),
)
KNOWN_TRAINERS = {"nnUNet_Trainer_BS8", *(f"nnUNetTrainer{end}" for end in _ENDINGS)}
# The prefix of the trainers with which nnU-Net fine-tunes a pretrained network.
FINE_TUNING = "PretrainedTrainer"


class Stage(NamedTuple):
    """One resolution level of the encoder.

    `depth` counts its convolutions or, in a residual encoder, its blocks.
    """

    features: int
    kernel: Shape
    stride: Shape
    depth: int


class Norm(NamedTuple):
    """The normalisation after each convolution: an instance norm or a batch norm."""

    is_batch: bool = False
    is_affine: bool = True
    epsilon: float = DEFAULT_EPSILON


@dataclass(frozen=True)
class Architecture:
    """The layers of a plain or residual U-Net.

    `decoder_depths` has the number of convolutions in each decoder stage, deepest first.
    """

    is_residual: bool
    stages: tuple[Stage, ...]
    decoder_depths: Shape
    has_bias: bool
    norm: Norm
    activation: Activation

    @classmethod
    def of(cls, configuration: Fields, rank: int, trainer: str) -> Self:
        """Read and check the architecture in a configuration, in the current or older format."""
        if "architecture" in configuration or "UNet_class_name" not in configuration:
            described = configuration.child("architecture")
            name = _class_name(described, "network_class_name", PLAIN, RESIDUAL, PRESET)
            if name == PRESET:
                name, options = RESIDUAL, described.with_values(PRESET_OPTIONS)
            else:
                options = described.child("arch_kwargs")
        else:
            name = configuration.choice("UNet_class_name", (PLAIN, RESIDUAL))
            options = _from_older_plans(configuration, name, rank)
        depth_key = _depth_key(name)
        options.only(
            *("n_stages", "features_per_stage", "kernel_sizes", "strides", depth_key),
            *("n_conv_per_stage_decoder", "conv_op", "conv_bias", "norm_op", "norm_op_kwargs"),
            *("nonlin", "nonlin_kwargs", "nonlin_first"),
            *("dropout_op", "dropout_op_kwargs", "deep_supervision"),  # which only training uses
        )
        _class_name(options, "conv_op", f"Conv{rank}d")
        options.choice("nonlin_first", [False], False)
        expected = f"2 to {MAX_STAGES} stages"
        count = options.get("n_stages", lambda x: is_size(x, MAX_STAGES) and x > 1, expected)
        kernels = _per_stage(options, "kernel_sizes", count, rank)
        if not all(size % 2 for kernel in kernels for size in kernel):
            raise options.error("kernel_sizes", "are not all odd.")
        features = options.sizes("features_per_stage", count, MAX_FEATURES)
        strides = _per_stage(options, "strides", count, rank)
        depths = options.sizes(depth_key, count, MAX_DEPTH)
        return cls(
            is_residual=name == RESIDUAL,
            stages=tuple(map(Stage, features, kernels, strides, depths)),
            decoder_depths=options.sizes("n_conv_per_stage_decoder", count - 1, MAX_DEPTH),
            has_bias=options.choice("conv_bias", (True, False), False),
            norm=Norm(is_batch=True) if trainer == BATCH_NORM_TRAINER else _norm(options, rank),
            activation=_activation(options),
        )


def _depth_key(name: str) -> str:
    return "n_blocks_per_stage" if name == RESIDUAL else "n_conv_per_stage"


def _class_name(fields: Fields, key: str, *known: str) -> str:
    """Return the class name at `key` without its module, checking that it is one of `known`.

    The module must be in torch.nn or dynamic_network_architectures, since a class of the same name
    from elsewhere could do anything.
    """

    def own_name(value: Any) -> str:
        return re.sub(r"^(torch\.nn|dynamic_network_architectures)\.(\w+\.)*", "", str(value))

    return own_name(fields.get(key, lambda x: own_name(x) in known, " or ".join(known)))


def _per_stage(options: Fields, key: str, count: int, rank: int) -> list[Shape]:
    def is_valid(value: Any) -> bool:
        return is_list([*repeated(value, count)], count, lambda x: are_sizes(x, rank, MAX_KERNEL))

    expected = f"{rank} sizes from 1 to {MAX_KERNEL} for each of {count} stages"
    return [repeated(each, rank) for each in repeated(options.get(key, is_valid, expected), count)]


def _norm(options: Fields, rank: int) -> Norm:
    name = _class_name(options, "norm_op", f"InstanceNorm{rank}d", f"BatchNorm{rank}d")
    is_batch, given = name.startswith("Batch"), options.child("norm_op_kwargs", {})
    given.only("eps", "affine", "momentum", "track_running_stats")
    given.choice("track_running_stats", [is_batch], is_batch)
    is_affine = given.choice("affine", (True, False), is_batch)
    return Norm(is_batch, is_affine, given.number("eps", 0, DEFAULT_EPSILON))


def _activation(options: Fields) -> Activation:
    name, factor = ACTIVATIONS[_class_name(options, "nonlin", *ACTIVATIONS)]
    given = options.child("nonlin_kwargs", {})
    given.only("inplace", *filter(None, [factor]))
    return Activation(name, given.number(factor) if factor in given else None)


def _from_older_plans(configuration: Fields, name: str, rank: int) -> Fields:
    """Return the options that plans from before nnU-Net 2.3 imply."""
    count = len(configuration.get("conv_kernel_sizes", lambda x: isinstance(x, list), "a list"))
    least = configuration.size("UNet_base_num_features", MAX_FEATURES)
    most = configuration.size("unet_max_num_features", MAX_FEATURES)
    renamed = {
        "kernel_sizes": "conv_kernel_sizes",
        "strides": "pool_op_kernel_sizes",
        _depth_key(name): "n_conv_per_stage_encoder",
        "n_conv_per_stage_decoder": "n_conv_per_stage_decoder",
    }
    options = {new: configuration.get(old, bool, "sizes") for new, old in renamed.items()}
    options |= {
        "n_stages": count,
        "features_per_stage": [min(least << n, most) for n in range(min(count, MAX_STAGES))],
        "conv_op": f"Conv{rank}d",
        "norm_op": f"InstanceNorm{rank}d",
    }
    return configuration.with_values(options | USUAL_LAYERS)


def is_known_trainer(trainer: str) -> bool:
    """Return whether a trainer of this name is known to leave the network alone."""
    return trainer in KNOWN_TRAINERS or trainer.startswith(FINE_TUNING)
