"""Reads from plans.json the configuration that a model was trained in."""

import math
from dataclasses import dataclass
from typing import Any, Self

from ..core.splitting import Shape
from ..pipeline.reading import is_spacing
from .architecture import Architecture
from .fields import Fields, is_list, is_size
from .normalization import Normalization
from .resampling import NOT_AT_ALL, Resampler

MAX_PATCH_SIDE, MAX_PATCH_VOXELS = 4096, 2**27


@dataclass(frozen=True)
class Configuration:
    """One configuration of the plans, such as 3d_fullres: its preprocessing and its network.

    Attributes:
        reader: The name of the nnU-Net class that read the training images.
        typical_spacing: The median spacing of the training set, in the network's order of axes.
        axes: Which axes of an image the network takes first, second and third.
        spacing: The spacing that images are resampled to. It has two entries for a 2D model.
        patch: The size of the network's window. It has two entries for a 2D model.
        previous_stage: In a cascade, the configuration whose labels are a further input.
        label_resampler: How those labels are resampled.
    """

    name: str
    reader: str
    typical_spacing: tuple[float, ...]
    axes: Shape
    spacing: tuple[float, ...]
    patch: Shape
    normalizations: tuple[Normalization, ...]
    image_resampler: Resampler
    score_resampler: Resampler
    architecture: Architecture
    previous_stage: str | None = None
    label_resampler: Resampler | None = None

    @classmethod
    def of(cls, plans: Fields, name: str, channels: int, trainer: str) -> Self:
        """Read the configuration `name` from the plans, and refuse any that cannot run here."""
        own = _with_inherited(plans.child("configurations"), name)
        others = [each for each in plans.child("configurations").values if each != name]
        earlier = own.choice("previous_stage", [None, *others], None)
        own.choice("preprocessor_name", ["DefaultPreprocessor"], None)
        plans.choice("label_manager", ["LabelManager"], None)
        patch = _patch(own)
        architecture = Architecture.of(own, len(patch), trainer)
        halvings = [*map(math.prod, zip(*(s.stride for s in architecture.stages), strict=True))]
        if any(size % each for size, each in zip(patch, halvings, strict=True)):
            raise own.error("patch_size", f"is no multiple of the network's strides, {halvings}.")
        if math.prod(architecture.stages[0].stride) > 1:
            raise own.error("architecture", "has a stride in its first stage, so it shrinks scans.")
        expected = f"{len(patch)} positive numbers"
        spacing = own.get("spacing", lambda x: is_list(x, len(patch), is_spacing), expected)
        typical: Any = plans.values.get("original_median_spacing_after_transp")
        typical = typical if is_list(typical, 3, is_spacing) else spacing
        for_image = Resampler.of(own, "resampling_fn_data", orders=(0, 1, 3))
        # No cubic spline: it is clipped to the range of all scores, which never exist at once.
        for_scores = Resampler.of(own, "resampling_fn_probabilities", orders=(0, 1))
        if for_scores.function == NOT_AT_ALL != for_image.function:
            raise own.error("resampling_fn_probabilities", "does not undo resampling_fn_data.")
        for_labels = Resampler.of(own, "resampling_fn_seg", (0, 1), True) if earlier else None
        return cls(
            name=name,
            reader=plans.get("image_reader_writer", lambda x: isinstance(x, str), "a name"),
            typical_spacing=tuple(map(float, typical)),
            axes=_axes(plans),
            spacing=tuple(map(float, spacing)),
            patch=patch,
            normalizations=Normalization.for_channels(plans, own, channels),
            image_resampler=for_image,
            score_resampler=for_scores,
            architecture=architecture,
            previous_stage=earlier,
            label_resampler=for_labels,
        )


def _with_inherited(configurations: Fields, name: str) -> Fields:
    """Return a configuration with the keys that it inherits through `inherits_from`.

    Its own keys replace its parent's whole: nested values are not merged.
    """
    own, names = configurations.child(name), [name]
    while "inherits_from" in own:
        others = [each for each in configurations.values if each not in names]
        names.append(own.choice("inherits_from", others))
        kept = {key: value for key, value in own.values.items() if key != "inherits_from"}
        own = own.with_values(configurations.child(names[-1]).values | kept)
    return own


def _patch(configuration: Fields) -> Shape:
    def is_patch(value: Any) -> bool:
        has_sides = any(is_list(value, n, lambda x: is_size(x, MAX_PATCH_SIDE)) for n in (2, 3))
        return has_sides and math.prod(value) <= MAX_PATCH_VOXELS

    expected = f"2 or 3 sizes up to {MAX_PATCH_SIDE:,}, and {MAX_PATCH_VOXELS:,} voxels in all"
    return tuple(configuration.get("patch_size", is_patch, expected))


def _axes(plans: Fields) -> Shape:
    def is_order(value: Any) -> bool:
        return is_list(value, 3, lambda x: type(x) is int) and sorted(value) == [0, 1, 2]

    forward = plans.get("transpose_forward", is_order, "0, 1 and 2 in some order")
    plans.choice("transpose_backward", [[forward.index(axis) for axis in range(3)]])
    return tuple(forward)
