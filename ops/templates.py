"""Renders shader templates, and reads from the WGSL what it binds.

Bindings and the `Params` struct are thus declared once, in the shader. Plans name them.
"""

import functools
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass

import jinja2

from wgpu_backend.commands import Access
from wgpu_backend.manager import MAX_PIPELINES

from .planning.steps import Param, Shader

_BINDING = re.compile(r"@binding\((\d+)\) var<(?:storage, )?(uniform|read|read_write)> (\w+)")
_PARAMS = re.compile(r"struct Params \{(.*?)\}", re.DOTALL)
_FIELD = re.compile(r"^\s*(\w+): (\w+),", re.MULTILINE)
_WORDS_AND_ALIGNMENT = {"u32": (1, 1), "vec2u": (2, 2), "vec3u": (3, 4), "vec4u": (4, 4)}


@dataclass(frozen=True)
class Source:
    wgsl: str
    bindings: dict[str, Access]  # in the order of their slots
    fields: dict[str, str]  # of Params: name and type

    def pack(self, params: Mapping[str, Param]) -> bytes:
        """Lay out `params` as the shader's struct. Negative numbers wrap."""
        words: list[int] = []
        for name, wgsl_type in self.fields.items():
            count, alignment = _WORDS_AND_ALIGNMENT[wgsl_type]
            value = params[name]
            values = value if isinstance(value, tuple) else (value,)
            assert len(values) == count, f"{name} is {value}, which is no {wgsl_type}"
            words += [0] * (-len(words) % alignment)
            words += [number % 2**32 for number in values]
        return struct.pack(f"<{len(words)}I", *words)


@functools.lru_cache(MAX_PIPELINES)
def render(shader: Shader) -> Source:
    wgsl = _environment().get_template(shader.template).render(dict(shader.constants))
    slots = sorted(_BINDING.findall(wgsl), key=lambda found: int(found[0]))
    (params,) = _PARAMS.findall(wgsl)
    return Source(wgsl, {name: access for _, access, name in slots}, dict(_FIELD.findall(params)))


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("wgpu_ops.shaders", "."),
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="$$",
        auto_reload=False,
    )
