"""Renders shader templates, and parses the bindings and `Params` struct from the WGSL.

Both are thus declared only once, in the shader. Plans refer to them by name.

Compiled templates are kept for the next process in Jinja's private folder among the temporary
files, as `wgpu-ops-1-*.cache`. They may be deleted at any time. Without such a folder, a start is
only slower.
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
_ENABLE_F16, _USES_OF_F16 = "enable f16;", (" = f16;", "vec4h(")
# Jinja detects a changed template or Python, but not changed options: bump this number for those.
_CACHED_TEMPLATE = "wgpu-ops-1-%s.cache"


@dataclass(frozen=True)
class RenderedShader:
    """A shader's WGSL source, with the bindings and `Params` fields that it declares."""

    wgsl: str
    bindings: dict[str, Access]  # in the order of their slots
    fields: dict[str, int]  # the number of words in each field of Params

    @property
    def operands(self) -> list[str]:
        """The names of the bindings other than the params, which always come first."""
        return list(self.bindings)[1:]

    def pack(self, params: Mapping[str, Param]) -> bytes:
        """Return `params` as the bytes of the shader's `Params` struct. Negative numbers wrap."""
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
    """Render a shader's template, and parse its bindings and `Params` fields.

    Every kernel needs the macros of `common/grid.wgsl`, so it gets them without an import.
    `converts_to_nearest` says that the driver is known to round to the nearest float16, so that the
    shader can leave the rounding to it.
    """
    shared = {"slot": itertools.count().__next__, "converts_to_nearest": converts_to_nearest}
    grid = _environment().get_template("common/grid.wgsl").module
    shared |= {name: getattr(grid, name) for name in ("entry_point", "own_index", "own_workgroup")}
    wgsl = _environment().get_template(shader.template).render(dict(shader.constants), **shared)
    # A directive must precede all declarations.
    if any(use in wgsl for use in _USES_OF_F16) and _ENABLE_F16 not in wgsl:
        wgsl = f"{_ENABLE_F16}\n{wgsl}"
    (params,) = _PARAMS.findall(wgsl)
    fields = {
        name: 4 * int(vectors) if vectors else int(lanes or 1)
        for name, lanes, vectors in _FIELD.findall(params)
    }
    return RenderedShader(wgsl, {name: access for access, name in _BINDING.findall(wgsl)}, fields)


def plain_wgsl(name: str) -> str:
    """Return the WGSL of a shader that has no template constants and no params."""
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
    environment.globals.update(Fault=Fault, product=itertools.product)
    return environment


class _TolerantCache(jinja2.FileSystemBytecodeCache):
    """A template cache that tolerates damaged files, and the removal of its folder at any time."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def _bytecode_cache() -> jinja2.BytecodeCache | None:
    """Return a disk cache for compiled templates, or None if there is no folder for it.

    Without one, compiling the templates takes a sixth of a network's start-up time.
    """
    try:
        return _TolerantCache(pattern=_CACHED_TEMPLATE)
    except (OSError, RuntimeError):  # There is no temporary folder private to this user.
        return None
