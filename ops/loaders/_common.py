"""What the loaders share: how well a model matches their kind, and checks of options."""

import enum
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.splitting import Shape
from ..core.tensor_info import is_integer, is_real
from ..core.vocabulary import invalid, option, setting
from ..files.choices import chosen
from ..files.labels import MAX_LABEL
from ..onnx.options import RunOptions
from ..pipeline.reading import is_spacing
from ..transforms.finishing import Finishing, Narrow, OneChannel, Sigmoid, Threshold
from ..transforms.instances import Instances


class Match(enum.IntEnum):
    """How sure a loader is that a model is of its kind. The surest loads it, or says why not."""

    NO = 0
    PERHAPS = 1
    PROBABLY = 2
    YES = 3


def check_list(
    name: str, given: object, is_valid: Callable[[Any], bool], expected: str
) -> tuple[Any, ...]:
    """Return an option that is None, one value or a list of them as a tuple, checking each."""
    if given is None:
        return ()
    plain = given.tolist() if isinstance(given, np.ndarray | np.generic) else given
    values = tuple(plain) if isinstance(plain, list | tuple | range) else (plain,)
    if not values or not all(is_valid(each) and not isinstance(each, bool) for each in values):
        raise invalid(name, given, expected)
    return values


def check_channel(given: object) -> tuple[int | str, ...]:
    """Return the option `channel` as names and numbers, or as none."""

    def is_valid(each: Any) -> bool:
        return isinstance(each, str) or (is_integer(each) and each >= 0)

    chosen = check_list("channel", given, is_valid, "names of channels, or their numbers from 0")
    return tuple(each if isinstance(each, str) else int(each) for each in chosen)


def check_instances(given: Any) -> Instances | None:
    """Return the step for the option `instances`, which is True or a least size, or None."""
    if given is None or isinstance(given, bool | np.bool_):
        return Instances() if given else None
    if not is_integer(given) or given < 0:
        raise invalid("instances", given, "the fewest voxels that an object may have")
    return Instances(int(given))


def check_threshold(threshold: float | None, argmax: bool, sigmoid: bool) -> None:
    """Refuse a threshold that is no number, or does not suit the other options for labels."""
    if threshold is None:
        return
    if argmax:
        raise ValidationError(f"give {setting('argmax', True)} or {setting('threshold')}.")
    if not is_finite(threshold):
        raise invalid("threshold", threshold, "a finite number")
    if sigmoid and threshold is not True and not 0 < threshold < 1:
        raise ValidationError(
            f"after {setting('sigmoid', True)}, {option('threshold')} must lie between 0 and 1."
        )


def check_keep_channel(given: Any, argmax: bool, names: Sequence[str] = ()) -> int | None:
    """Return the number of the option `keep_channel`, which may be one of the model's `names`."""
    if given is None:
        return None
    if argmax:
        raise ValidationError(f"give {setting('argmax', True)} or {setting('keep_channel')}.")
    if names:
        return chosen("keep_channel", int(given) if is_integer(given) else str(given), names)
    if not str(given).isdecimal():
        raise invalid("keep_channel", given, "a number from 0, since the channels have no names")
    return int(given)


def finishing_for(sigmoid: bool, threshold: float | None, channel: int | None) -> list[Finishing]:
    """Return the steps on the scores that the checked options ask for, and the final narrowing."""
    steps: list[Finishing] = [] if channel is None else [OneChannel(channel)]
    if sigmoid:
        steps.append(Sigmoid(threshold is True))
    if threshold is not None:
        steps.append(Threshold(None if threshold is True else threshold))
    return [*steps, Narrow()]


def check_nan(given: float | None) -> float | None:
    """Return the option `nan`: the number that replaces NaN, or None."""
    if given is not None and not is_finite(given):
        raise invalid("nan", given, "a finite number")
    return given


def check_windows(window: object, overlap: float | None, mirror: Any, argmax: bool) -> RunOptions:
    """Return the options of a run. A `mirror` of True is left to the predictor."""
    if window is None and overlap is not None:
        raise ValidationError(f"{setting('overlap')} needs {setting('window')}.")
    sizes = check_list("window", window, is_size, "sizes such as 128,128,128")
    expected = "spatial axes such as 0,2"
    axes = () if mirror is True else check_list("mirror", mirror, is_integer, expected)
    size = sizes[0] if len(sizes) == 1 else sizes or None
    options = RunOptions(size, 0.25 if overlap is None else overlap, axes, argmax)
    options.checked_overlap()
    return options


def check_outputs(given: Any, names: Sequence[str]) -> list[str]:
    """Return the outputs to compute. The command gives a function that chooses among the names."""
    wanted = names if given is None else given([*names]) if callable(given) else given
    expected = f"some of {', '.join(map(repr, names)) or 'none'}"
    return [
        *dict.fromkeys(
            check_list("outputs", wanted, lambda x: isinstance(x, str) and x in names, expected)
        )
    ]


def check_names(given: Any) -> dict[str, Shape]:
    """Return the option `names` as the labels that each name covers."""
    names = {} if given is None else given
    are_valid = isinstance(names, Mapping) and all(
        is_integer(label) and 0 <= label <= MAX_LABEL and isinstance(name, str)
        for label, name in names.items()
    )
    if not are_valid or len({*names.values()}) < len(names):
        raise invalid("names", given, "a different name for each label, such as {1: 'liver'}")
    return {name: (int(label),) for label, name in sorted(names.items())}


def is_finite(value: object) -> bool:
    """Return whether a value is a finite number."""
    return is_real(value, -sys.float_info.max, sys.float_info.max)


def is_size(value: Any) -> bool:
    """Return whether a value is an integer of at least 1."""
    return is_integer(value) and value >= 1


def check_scan_spacing(name: str, given: object) -> tuple[float, ...]:
    """Return an option that gives a scan's own spacing as three numbers, or as none."""
    spacing = check_list(name, given, lambda n: is_real(n, -math.inf, math.inf), "3 numbers")
    if len(spacing) not in (0, 3) or not all(map(is_spacing, spacing)):
        raise ValidationError(f"{option(name)} takes positive numbers of millimetres, for 3 axes.")
    return tuple(map(float, spacing))
