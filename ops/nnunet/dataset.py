"""Reads a model's channels and labels from dataset.json."""

from dataclasses import dataclass
from typing import Any, Self

from ..core.splitting import Shape
from ..core.tensor_info import is_integer
from ..files.labels import MAX_LABEL
from .fields import Fields, is_list


@dataclass(frozen=True)
class Dataset:
    """The names of the channels that go in, and of the labels that come out.

    Attributes:
        labels: The values that each name covers in a result. A region has several.
        regions: If the network scores regions, the label that each of its channels paints.
        classes: The number of the network's output channels.
        foreground: The labels in dataset.json but 0, for each of which a cascade has an input.
    """

    channels: tuple[str, ...]
    labels: dict[str, Shape]
    regions: Shape
    classes: int
    foreground: Shape = ()

    @classmethod
    def of(cls, dataset: Fields) -> Self:
        """Read and check the channels and labels in the fields of dataset.json."""
        key = "modality" if "modality" in dataset else "channel_names"
        names = dataset.get(key, lambda x: isinstance(x, dict) and x, "a name for each channel")
        in_order = [names.get(str(number), name) for number, name in enumerate(names.values())]
        channels = tuple(map(str, in_order))

        given = dataset.child("labels")
        given.choice("background", (0, "0"))
        expected = f"a label from 0 to {MAX_LABEL:,}, or a list of them"
        labels = {
            name: tuple(map(int, _as_list(given.get(name, _are_labels, expected))))
            for name in given.values
            if name != "ignore"
        }
        foreground = tuple(sorted({value for values in labels.values() for value in values} - {0}))
        if any(len(values) > 1 for values in labels.values()):
            count = sum(map(any, labels.values()))
            order = dataset.get(
                "regions_class_order",
                lambda x: is_list(x, count, _is_label),
                f"a label for each of the {count} regions",
            )
            return cls(channels, labels, tuple(map(int, order)), count, foreground)
        # nnU-Net has a channel for each label, and writes that channel's number. So with a gap, as
        # in 0, 1, 2 and 4, the labels after it move down.
        values = sorted({value for (value,) in labels.values()})
        if len(values) < 2:
            raise dataset.error("labels", "have only the background.")
        ranks: dict[str, Shape] = {
            name: (values.index(value),) for name, (value,) in labels.items()
        }
        return cls(channels, ranks, (), len(values), foreground)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_label(value: Any) -> bool:
    """Return whether a value is a valid label: an integer or, as nnU-Net allows, its digits."""
    is_text = isinstance(value, str) and value.isdecimal() and len(value) < 10
    return (is_text or is_integer(value)) and 0 <= int(value) <= MAX_LABEL


def _are_labels(value: Any) -> bool:
    return value != [] and all(map(_is_label, _as_list(value)))
