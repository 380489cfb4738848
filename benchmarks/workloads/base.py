"""The protocol and the errors that all workloads share."""

from typing import ClassVar, Protocol


class WrongAnswerError(Exception):
    """A library's result failed the workload's check."""


class UnsupportedError(Exception):
    """The library cannot run this workload, or cannot be timed on it."""


class Workload(Protocol):
    """A computation that every contender is timed on."""

    # The name of the function that times it in a contender's module.
    operator: ClassVar[str]
    rate_unit: ClassVar[str]

    @property
    def name(self) -> str:
        """The name in the tables, which `--only` matches."""

    @property
    def amount(self) -> float:
        """The work of one call, in the numerator of `rate_unit`."""
