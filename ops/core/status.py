"""The answer of `validate`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Status:
    """True if a configuration is valid. Otherwise `message` says what is wrong."""

    message: str = ""

    def __bool__(self) -> bool:
        return not self.message
