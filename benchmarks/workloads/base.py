"""What the workloads of all operators share."""

from typing import ClassVar, Protocol


class WrongAnswerError(Exception):
    pass


class UnsupportedError(Exception):
    """The library cannot run this workload, or cannot be timed on it."""


class Workload(Protocol):
    # The name of the function that times it in a contender's module.
    operator: ClassVar[str]
    rate_unit: ClassVar[str]

    @property
    def name(self) -> str: ...

    @property
    def amount(self) -> float:
        """What one call does, in the numerator of `rate_unit`."""
