"""Renders shader templates, and reads from the WGSL what it binds.

Bindings and the `Params` struct are thus declared once, in the shader. Plans name them.
"""

import functools
import itertools
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pickle import UnpicklingError

import jinja2
from jinja2.bccache import Bucket

from wgpu_backend.commands import Access
from wgpu_backend.manager import MAX_PIPELINES

from .plan import Fault, Param, Shader

_BINDING = re.compile(r"@binding\(\d+\) var<(?:storage, )?(uniform|read|read_write)> (\w+)")
_PARAMS = re.compile(r"struct Params \{(.*?)\}", re.DOTALL)
_FIELD = re.compile(r"^\s*(\w+): (?:u32|vec(\d)u|array<vec4u, (\d+)>),", re.MULTILINE)
# Jinja notices another source or Python, but not other options: raise the version with those.
_CACHED_TEMPLATE = "wgpu-ops-1-%s.cache"


@dataclass(frozen=True)
class RenderedShader:
    wgsl: str
    bindings: dict[str, Access]  # in the order of their slots
    fields: dict[str, int]  # of Params, with their numbers of words

    @property
    def operands(self) -> list[str]:
        """The bindings after the params, which always come first."""
        return list(self.bindings)[1:]

    def pack(self, params: Mapping[str, Param]) -> bytes:
        """Lay out `params` as the shader's struct. Negative numbers wrap."""
        words: list[int] = []
        for name, count in self.fields.items():
            value = params[name]
            values = value if isinstance(value, tuple) else (value,)
            assert len(values) == count, f"{name} is {value}, not {count} words"
            words += [0] * (-len(words) % (count if count < 3 else 4))
            words += [number % 2**32 for number in values]
        return struct.pack(f"<{len(words)}I", *words)


@functools.lru_cache(MAX_PIPELINES)
def render(shader: Shader, converts_to_nearest: bool = False) -> RenderedShader:
    """`converts_to_nearest` leaves the rounding to float16 to a driver that is known to do it."""
    wgsl = (
        _environment()
        .get_template(shader.template)
        .render(
            dict(shader.constants),
            slot=itertools.count().__next__,
            converts_to_nearest=converts_to_nearest,
        )
    )
    (params,) = _PARAMS.findall(wgsl)
    fields = {
        name: 4 * int(vectors) if vectors else int(lanes or 1)
        for name, lanes, vectors in _FIELD.findall(params)
    }
    return RenderedShader(wgsl, {name: access for access, name in _BINDING.findall(wgsl)}, fields)


def plain_wgsl(name: str) -> str:
    """Return a shader that has no variants and no params."""
    return _environment().get_template(name).render()


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("wgpu_ops.shaders", "."),
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="$$",
        keep_trailing_newline=True,
        auto_reload=False,
        bytecode_cache=_bytecode_cache(),
    )
    environment.globals["Fault"] = Fault
    return environment


class _SpareCache(jinja2.FileSystemBytecodeCache):
    """One whose files may be damaged, or removed with their folder, at any time."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def _bytecode_cache() -> jinja2.BytecodeCache | None:
    """Compiling the templates would be a sixth of a network's start."""
    try:
        return _SpareCache(pattern=_CACHED_TEMPLATE)
    except (OSError, RuntimeError):  # There is no temporary folder that is this user's alone.
        return None
