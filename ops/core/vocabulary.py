"""Names options in messages as their reader knows them: as keywords, flags or controls.

The library words a message with these functions. A command, or the page, says which vocabulary
they use by running the library inside `using_vocabulary`.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from wgpu_backend.errors import ValidationError


class Vocabulary:
    """The words for options in Python, which are keywords. Other interfaces override them."""

    def option(self, name: str) -> str:
        """Return the name of an option."""
        return name

    def value(self, value: object) -> str:
        """Return a value as the user would write it. `...` stands for any value."""
        return "..." if value is ... else repr(value)

    def setting(self, name: str, value: object) -> str:
        """Return how the user sets an option to `value`, or to some value if that is None."""
        return f"{name}={'' if value is None else self.value(value)}"

    def listing(self, names: Iterable[str]) -> str:
        """Return a sentence that lists a model's options."""
        return f"Its options are: {', '.join(map(self.option, names))}."

    def installing(self, extra: str) -> str:
        """Return a sentence that says how to get the packages of an extra."""
        return f"Install wgpu-ops with its extra: wgpu-ops[{extra}]."


class Flags(Vocabulary):
    """The words for options on the command line."""

    def option(self, name: str) -> str:
        """Return an option's flag."""
        return f"--{name.replace('_', '-')}"

    def value(self, value: object) -> str:
        """Return a value as it is typed, with commas between several."""
        words = value if isinstance(value, list | tuple) else ["VALUE" if value is ... else value]
        return ",".join(map(str, words))

    def setting(self, name: str, value: object) -> str:
        """Return an option's flag, followed by any value that it takes."""
        is_alone = value is None or value is True
        return self.option(name) + ("" if is_alone else f" {self.value(value)}")

    def listing(self, names: Iterable[str]) -> str:
        """Return a sentence that lists those of a model's options that have flags."""
        return super().listing(name for name in names if name not in _WITHOUT_FLAGS)


_WITHOUT_FLAGS = "outputs", "names"
_KEYWORDS = Vocabulary()
_spoken = ContextVar("vocabulary", default=_KEYWORDS)


@contextmanager
def using_vocabulary(vocabulary: Vocabulary) -> Iterator[None]:
    """Word the messages that arise in the block in this vocabulary."""
    token = _spoken.set(vocabulary)
    try:
        yield
    finally:
        _spoken.reset(token)


def option(name: str) -> str:
    """Return an option's name, such as `pad_to` or `--pad-to`."""
    return _spoken.get().option(name)


def setting(name: str, value: object = None) -> str:
    """Return how to set an option, such as `orient='RAS'` or `--orient RAS`."""
    return _spoken.get().setting(name, value)


def listing(names: Iterable[str]) -> str:
    """Return a sentence that lists a model's options."""
    return _spoken.get().listing(names)


def installing(extra: str) -> str:
    """Return a sentence that says how to get the packages of an extra."""
    return _spoken.get().installing(extra)


def invalid(name: str, value: object, expected: str) -> ValidationError:
    """Return the error for an option's value, which says what arrived and what was expected."""
    return ValidationError(f"{option(name)} is {_spoken.get().value(value)}; expected {expected}.")
