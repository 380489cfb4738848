"""Works out what a file's axes mean, and arranges them as a network needs them."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.vocabulary import option, setting
from ..streaming.blocks import is_lazy
from .choices import chosen, listing
from .stack import AXES, UNNAMED, Stack, Stored


class NetworkInput(NamedTuple):
    """The number of spatial axes (2 or 3) and of channels that a network takes. None allows any."""

    rank: int | None
    channels: int | None


def arranged(image: Stored, needs: NetworkInput, given: str | None = None) -> Stack:
    """Return the image with the five axes of `AXES` and the channels that the network takes.

    `given` is the user's naming of the file's axes. Without it, the file's names are used if they
    suit the network. Otherwise unnamed axes are inferred from the network's rank and channels.
    """
    image = _with_depth_first(image)
    if given is not None:
        return _for_network(_as_given(image, given), needs)
    own = _by_file_axes(image, needs)
    if own is not None and _takes_as_it_is(own, needs):
        return _for_network(own, needs)
    # Namings that need the image sliced are tried second, since they fit almost any shape.
    for spare in 0, 1:
        readings = [*_other_readings(image, needs, spare)]
        if len(readings) == 1:
            return _for_network(_with_alpha(image, False).stacked(readings[0]), needs)
        if readings:
            raise _ambiguous(image, f"may be {' or '.join(readings)}")
    if own is None:
        raise _ambiguous(image, "are not all named")
    try:
        return _for_network(own, needs)
    except ValidationError as error:
        advice = f" If its axes mean something else, name them with {setting('axes')}."
        raise ValidationError(f"{error}{advice if image.header.guesses_axes else ''}") from None


def with_chosen_channels(image: Stack, wanted: Sequence[int | str], needs: NetworkInput) -> Stack:
    """Return the channels that the user chose by name or number, if they suit the network.

    A text that is no name may hold several choices, with commas between them.
    """
    names = image.channel_names
    lists = ([x] if x in names or isinstance(x, int) else re.split(r"\s*,\s*", x) for x in wanted)
    numbers = [chosen("channel", each, names) for own in lists for each in own]
    if (takes := needs.channels) not in (None, len(numbers)) and (len(numbers), takes) != (1, 3):
        raise ValidationError(
            f"{option('channel')} gives {len(numbers)} channel(s), and the model takes {takes}."
        )
    return _with_channels(image.with_channels(numbers), needs)


def as_stack(image: Stored) -> Stack:
    """Return the image with the five axes of `AXES`, where no network says what it needs."""
    image, needs = _squeezed(_with_depth_first(image)), NetworkInput(2, None)
    axes = image.axes.replace(UNNAMED, "T") if image.header.is_medical else image.axes
    stack = image.stacked(axes) if _are_clear(axes) else _by_file_axes(image, needs)
    if stack is None:
        raise _ambiguous(image, "are not all named")
    return _for_network(stack, needs)


def _with_depth_first(image: Stored) -> Stored:
    """Rename a scan's X, Y and Z as a Stack's depth, height and width, adding any that it lacks."""
    if not image.header.is_medical:
        return image
    shape, rank = image.array.shape, len({*image.axes} & {*"XYZ"})
    array = image.array.reshape((*shape[:rank], 1, 1)[:3] + shape[rank:])
    return replace(image, array=array, axes="ZYX" + image.axes[rank:])


def _with_alpha(image: Stored, has_alpha: bool) -> Stored:
    return replace(image, header=image.header._replace(has_alpha=has_alpha))


def _are_clear(axes: str) -> bool:
    return len(set(axes)) == len(axes) and UNNAMED not in axes and "X" in axes


def _ambiguous(image: Stored, how: str) -> ValidationError:
    return ValidationError(
        f"the axes of its shape {image.array.shape} {how}. Say which they are with "
        f"{setting('axes')}, in letters from TCZYX: time, channels, depth, height and width."
    )


def _squeezed(image: Stored) -> Stored:
    """Drop the axes of size 1 that are not spatial."""
    kept = [name in "ZYX" or n != 1 for name, n in zip(image.axes, image.array.shape, strict=True)]
    shape = [*itertools.compress(image.array.shape, kept)]
    return replace(
        image, array=image.array.reshape(shape), axes="".join(itertools.compress(image.axes, kept))
    )


def _by_file_axes(image: Stored, needs: NetworkInput) -> Stack | None:
    """Arrange the image by the axis names in its file, or return None if they are ambiguous."""
    image = _squeezed(image)
    axes, shape = image.axes, image.array.shape
    if image.header.is_medical:
        # An unnamed fourth axis is channels, if the network takes that many.
        if UNNAMED in axes and needs.channels in (None, math.prod(shape[3:])):
            return replace(image, array=image.array.reshape(*shape[:3], -1)).stacked("ZYXC")
        return image.stacked(axes.replace(UNNAMED, "T"))
    if set(axes) == {UNNAMED}:
        axes = axes[:-2] + "YX"[: len(axes)]
    # Pages are slices. ImageJ's users often leave those named as frames.
    may_be_slices = needs.rank != 2 and not image.header.knows_frames
    if "Z" not in axes and (UNNAMED in axes or may_be_slices):
        axes = axes.replace(UNNAMED if UNNAMED in axes else "T", "Z", 1)
    return image.stacked(axes) if _are_clear(axes) else None


def _takes_as_it_is(image: Stack, needs: NetworkInput) -> bool:
    """Return whether the image is one frame that the network can take without slicing it."""
    if needs.rank == 2 and 1 not in (image.size if image.is_medical else image.size[:1]):
        return False
    try:
        return image.frames == 1 and bool(_with_channels(image, needs))
    except ValidationError:
        return False


def _other_readings(image: Stored, needs: NetworkInput, spare: int) -> Iterator[str]:
    """Yield each naming of the image's axes that gives the network its number of channels.

    `spare` is the number of axes, beyond the network's, across which the image would be sliced.
    """
    shape, rank, is_guess = image.array.shape, needs.rank, image.header.guesses_axes
    is_open = is_guess or (UNNAMED in image.axes and "C" not in image.axes)
    if image.header.is_medical or not is_open or rank is None or needs.channels is None:
        return
    others = "TZYX"[-rank - spare :]
    # tifffile takes three or four pages for planes of colour.
    has_pages = is_guess and image.axes[0] == "C"
    if needs.channels == 1 and len(shape) == len(others) and (has_pages or not spare):
        yield others
    if len(shape) == len(others) + 1 and (needs.channels > 1 or not spare):
        # Channels never lie between rows and columns, nor after them if the file names those two.
        places = [*range(len(others) - 1), *([len(others)] if is_guess else [])]
        yield from (f"{others[:at]}C{others[at:]}" for at in places if shape[at] == needs.channels)


def _as_given(image: Stored, given: str) -> Stack:
    """Arrange the image by the user's names for its axes."""
    axes, is_medical = given.upper(), image.header.is_medical
    if len(axes) != image.array.ndim:
        image = _squeezed(image)
    is_valid = len({*axes}) == len(axes) == image.array.ndim and {*"YX"} <= {*axes} <= {*AXES}
    if not is_valid or (is_medical and set(axes[:3]) != set("ZYX")):
        first = ", with X, Y and Z first" if is_medical else ", among them Y and X"
        raise ValidationError(
            f"{option('axes')} is {given}, but its shape is {image.array.shape}. Give a different "
            f"letter of {AXES} for each axis{first}."
        )
    image = _with_alpha(image, image.header.has_alpha and axes.find("C") == image.axes.find("C"))
    return with_named_axes(image, axes)


def with_named_axes(image: Stored, axes: str) -> Stack:
    """Arrange an image by a letter for each axis.

    The image and its result keep the file's spatial order. Only the network's input is permuted.
    """
    spatial = ("" if "Z" in axes else "Z") + "".join(name for name in axes if name in "ZYX")
    order = (0, 1, 2) if image.header.is_medical else tuple(map(spatial.index, "ZYX"))
    return replace(image.stacked(axes.translate(str.maketrans(spatial, "ZYX"))), axis_order=order)


def _for_network(image: Stack, needs: NetworkInput) -> Stack:
    """Give the image the network's channels and, if it is 2D, set its `flat_axis`."""
    candidates = (2, 0, 1) if image.is_medical else image.axis_order[:1]
    is_flat = needs.rank == 2 or (needs.rank is None and not image.is_medical)
    flat_axis = next((axis for axis in candidates if is_flat and image.size[axis] == 1), None)
    return replace(_with_channels(image, needs), flat_axis=flat_axis)


def _with_channels(image: Stack, needs: NetworkInput) -> Stack:
    """Match the network's channels without losing information, or raise ValidationError.

    An opaque alpha channel is dropped, three equal colours become grey, and a grey picture is
    repeated as three colours.
    """
    array, wanted = image.array, needs.channels
    # Three channels of a scan are three MRI sequences, and not colours.
    is_picture = needs.rank == 2 or not image.is_medical
    if image.header.has_alpha and wanted in (1, 3):
        opaque = 1 if array.dtype.kind == "f" else np.iinfo(array.dtype).max
        if array[:, -1].min() < opaque:
            raise ValidationError(
                "it is partly transparent, and the model has no channel for that."
            )
        array = array[:, :-1]
    if (array.shape[1], wanted) == (3, 1) and not is_lazy(array) and np.all(array == array[:, :1]):
        array = array[:, :1]
    elif (array.shape[1], wanted) == (3, 1) and not image.header.channel_names:
        raise ValidationError(
            "it is in colour, and the model takes grey. Convert it first, or choose one of its "
            f"channels 0, 1 and 2 with {setting('channel')}."
        )
    elif (array.shape[1], wanted) == (1, 3) and is_picture:
        array = np.broadcast_to(array, (image.frames, 3, *image.size))
    if wanted not in (None, array.shape[1]):
        advice = f" Choose with {setting('channel')} among: {listing(image.channel_names)}."
        raise ValidationError(
            f"it has {array.shape[1]} channel(s), and the model takes {wanted}."
            + advice * (array.shape[1] > (wanted or 0))
        )
    return replace(image, array=array, header=image.header._replace(has_alpha=False))
