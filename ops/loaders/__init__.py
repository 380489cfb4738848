"""Turns each kind of model into the blueprint of a pipeline.

Each public module here is the loader of one kind, and is found by being here. It has:

- `KIND`, what messages call such a model;
- `match(model)`, which says how sure it is that `model` is one of its kind;
- `load(model, **options)`, whose keywords are the options of `Pipeline.load`.

All are imported to ask them, so they import optional packages only when they load.
"""

import importlib
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from wgpu_backend.errors import ValidationError

from ..core.vocabulary import listing, option
from ..pipeline.blueprint import Blueprint


def load(model: object, options: Mapping[str, Any]) -> Blueprint:
    """Load a model with the loader that matches it best."""
    names = (name for _, name, _ in pkgutil.iter_modules(__path__) if not name.startswith("_"))
    loaders = [importlib.import_module(f".{name}", __name__) for name in names]
    loader = max(loaders, key=lambda each: each.match(model))
    _, *known = inspect.signature(loader.load).parameters
    if unknown := [name for name in options if name not in known]:
        raise ValidationError(
            f"{option(unknown[0])} is no option for {loader.KIND}. {listing(known)}"
        )
    blueprint: Blueprint = loader.load(model, **options)
    return blueprint
