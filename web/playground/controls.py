"""Words the library's messages for the page, so that they name its controls."""

from wgpu_ops.core.vocabulary import Flags

DESKTOP_ONLY = "Only the desktop has it."
# The label of the control for each option of an ONNX model, and of an nnU-Net, that has one.
OF_ONNX = {
    "scale": "Scaling",
    "window": "Window",
    "spacing": "Spacing",
    "orient": "Axes",
    "pad_to": "Pad to",
    "threshold": "Threshold",
}
OF_NNUNET = {"folds": "Folds", "orient": "Axes"}
MORE = "More options"


class Controls(Flags):  # type: ignore[misc]
    """The words for options on the page. Those without a control are typed as flags."""

    def __init__(self, labels: dict[str, str]) -> None:
        self._labels = labels

    def option(self, name: str) -> str:
        """Return the label of an option's control, or else its flag."""
        return f"“{self._labels[name]}”" if name in self._labels else str(super().option(name))

    def setting(self, name: str, value: object) -> str:
        """Return what to enter, and in which control."""
        if name not in self._labels:
            return f"{super().setting(name, value)} under “{MORE}”"
        control = self.option(name)
        return control if value is None else f"{self.value(value)} under {control}"

    def installing(self, extra: str) -> str:
        """Say that the page cannot install more."""
        return DESKTOP_ONLY

    def named_in(self, message: str) -> str | None:
        """Return the option whose control a message names first, or "more" for a flag's."""
        labels = self._labels | {"more": MORE}
        places = {name: message.find(f"“{label}”") for name, label in labels.items()}
        return min((x for x in places if places[x] >= 0), key=places.__getitem__, default=None)
