"""Imports each format's module only when it is needed, since its packages are optional."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from wgpu_backend.errors import Error

from ...core.vocabulary import installing


def module_of(kind: str) -> ModuleType:
    """Import a format's module, or raise an Error that names the extra to install."""
    with needing("This format", {"itk": "itk", "zarrs": "microscopy"}.get(kind, "files")):
        return importlib.import_module(f".{kind}", __package__)


@contextmanager
def needing(subject: str, extra: str) -> Iterator[None]:
    """Turn a failed import into an Error that says what needs it, and which extra has it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Error(f"{subject} needs {error.name}. {installing(extra)}") from None
