"""Adapts the command line to the page: errors are raised, and name the page's controls."""

import argparse
from typing import NoReturn

from wgpu_ops.cli.reports import Flags

from .replies import PlainError

DESKTOP_ONLY = "Only the desktop has it."
# The label of the control for each option that has one, by command.
LABELS = {
    "run": {
        "scale": "Scaling",
        "window": "Window",
        "spacing": "Spacing",
        "orient": "Axes",
        "threshold": "Threshold",
    },
    "segment": {"folds": "Folds"},
}


class Controls(Flags):  # type: ignore[misc]
    """The words for options on the page. Those without a control are typed as flags."""

    def __init__(self, command: str) -> None:
        self._labels = LABELS[command]

    def option(self, name: str) -> str:
        """Return the label of an option's control, or else its flag."""
        return f"“{self._labels[name]}”" if name in self._labels else str(super().option(name))

    def setting(self, name: str, value: object) -> str:
        """Return what to enter, and in which control."""
        if name not in self._labels:
            return f"{super().setting(name, value)} under “More options”"
        control = self.option(name)
        return control if value is None else f"{self.value(value)} under {control}"

    def installing(self, extra: str) -> str:
        """Say that the page cannot install more."""
        return DESKTOP_ONLY


class Parser(argparse.ArgumentParser):
    """A parser that raises PlainError where the command would exit."""

    def error(self, message: str) -> NoReturn:
        """Raise the complaint about the options."""
        raise PlainError(message)

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        """Raise once the help has been printed."""
        raise PlainError("To segment, take out --help.")
