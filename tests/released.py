"""Describes the public interface: `python -m tests.released` prints it, for a release to keep."""

import inspect
import json

import wgpu_ops as ops
from tests.support import PUBLIC_NAMES


def parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def interface():
    """The parameters of each public function, class and method, by its dotted name."""
    found = {}
    for name in PUBLIC_NAMES:
        value = getattr(ops, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            found[name] = []
            continue
        found[name] = parameters(value)
        for member, inner in inspect.getmembers(value) if inspect.isclass(value) else ():
            if member == "__call__" and not inspect.isfunction(inner):
                continue
            if member == "__call__" or not member.startswith("_"):
                found[f"{name}.{member}"] = parameters(inner) if callable(inner) else []
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in interface().items())
    print("{\n" + ",\n".join(lines) + "\n}")
