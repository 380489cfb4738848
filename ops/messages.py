"""What the wording of errors shares."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from wgpu_backend.errors import ValidationError


@contextmanager
def speaking_for(subject: str) -> Iterator[None]:
    """Start the message of any ValidationError with the name of the operator or call."""
    try:
        yield
    except ValidationError as error:
        error.args = (f"{subject}: {error}",)
        raise


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValidationError(f"{name} is {value!r}; expected {' or '.join(map(repr, choices))}.")
    return value
