"""Imports each format's module only when it is needed, since its packages are optional."""

import importlib
from types import ModuleType

from wgpu_backend.errors import Error

from ...core.vocabulary import installing


def module_of(kind: str) -> ModuleType:
    """Import a format's module, or raise an Error that names the extra to install."""
    try:
        return importlib.import_module(f".{kind}", __package__)
    except ModuleNotFoundError as error:
        extra = "itk" if kind == "itk" else "files"
        raise Error(f"This format needs {error.name}. {installing(extra)}") from None
