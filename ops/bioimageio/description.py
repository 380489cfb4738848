"""Reads what running and testing need of a package's YAML file, and refuses what cannot run."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pydantic
from bioimageio.spec import ValidationContext
from bioimageio.spec.model import v0_4, v0_5
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.resolver import VersionedResolver

from wgpu_backend.errors import ValidationError

from ..core.checks import error_prefix, one_line
from ..core.vocabulary import setting
from .folder import Source
from .processing import STANDARD, steps_of
from .steps import EnsureDtype
from .tensors import Tensor, tensor_of

MAX_BYTES = 2**20
FORMATS = {"0.4": v0_4, "0.5": v0_5}
STEPS = {"inputs": "preprocessing", "outputs": "postprocessing"}
# What running does not need of a tensor, and so need not be valid.
UNUSED = "description", "sample_tensor", "test_tensor"
# Keys that belong to a tensor. With too little indentation they would be passed over.
INNER_KEYS = (*STEPS.values(), "axes", "data", "halo", "pad", "shape")
# For those of pydantic's kinds of error whose own words are of no help.
PLAIN_CAUSES = {
    "extra_forbidden": "there is no such key",
    "sequence_str": "expected a list in brackets, such as [y, x]",
    "union_tag_not_found": "it lacks its kind, such as a step's id (name in format 0.4)",
}


@dataclass(frozen=True)
class Description:
    """What a package says of its model.

    Attributes:
        weights: The ONNX file, and then any file of its external data.
        stated: The whole YAML file, of which the rest is not checked.
    """

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    weights: tuple[Source, ...]
    stated: Mapping[str, Any]


class _Resolver(VersionedResolver):  # type: ignore[misc]
    """Reads scalars as YAML 1.2 does, whatever a file declares. In 1.1, the axis y means true."""

    processing_version = (1, 2)


def read_description(path: Path) -> Description:
    """Read a package's YAML file."""
    stated = _document(path)
    version = str(stated.get("format_version", "missing"))
    if str(stated.get("type", "model")).lower() != "model":
        raise ValidationError(f"it describes a {stated['type']}, and not a model.")
    if (module := FORMATS.get(".".join(version.strip().split(".")[:2]))) is None:
        raise ValidationError(
            f"its format_version is {version}, and only bioimage.io's {' and '.join(FORMATS)} are "
            "read. `bioimageio update-format` converts an older one."
        )
    if stray := _inner_key_among(stated):
        raise ValidationError(f"{stray} belongs to an input or an output. Indent it with spaces.")
    if mode := stated.get("run_mode"):
        raise ValidationError(f"its run_mode {mode} is custom code. {_without_steps()}")
    weights = _weights(stated.get("weights"))
    inputs = dict(_validated(stated, "inputs", module.InputTensorDescr))
    outputs = dict(_validated(stated, "outputs", module.OutputTensorDescr))
    if len({*inputs, *outputs}) < len(stated["inputs"]) + len(stated["outputs"]):
        raise ValidationError("two of its inputs and outputs have the same name.")
    tensors = {}
    for name, each in (inputs | outputs).items():
        with error_prefix(repr(name)):
            tensors[name] = tensor_of(each, inputs)
    plain_inputs = {name: tensors[name] for name in inputs}
    _check_images([*plain_inputs.values()])
    for name, each in (inputs | outputs).items():
        with error_prefix(repr(name)):
            tensors[name] = _with_steps(tensors[name], each, plain_inputs)
    ins, outs = (tuple(tensors[name] for name in names) for names in (inputs, outputs))
    return Description(ins, outs, weights, stated)


def source_of(stated: Any, where: str) -> Source:
    """Return the file that an entry names, alone or as its `source`."""
    entry = stated if isinstance(stated, Mapping) else {"source": stated}
    if not isinstance(name := entry.get("source"), str):
        raise ValidationError(f"{where} names no file as its source.")
    return Source(name, str(entry["sha256"]) if entry.get("sha256") else None)


@contextmanager
def validating(where: str) -> Iterator[None]:
    """Let bioimageio.spec validate without reading or fetching, and turn its errors into ours."""
    try:
        with ValidationContext(perform_io_checks=False, log_warnings=False):
            yield
    except pydantic.ValidationError as error:
        # A value that may have several forms fails as each, and the deepest failure says most.
        fault = max(error.errors(include_input=False), key=lambda each: len(each["loc"]))
        keys = [key for key in map(str, fault["loc"]) if key.replace("_", "").isalnum()]
        # The names of the specification's classes have capitals, but so may a misspelt key.
        typed = keys[-1:] if fault["type"] == "extra_forbidden" else []
        own = [key for key in keys if key == key.lower() or key in typed]
        cause = PLAIN_CAUSES.get(fault["type"], fault["msg"].rstrip("."))
        raise ValidationError(f"{'.'.join([where, *own])}: {cause}.") from None
    except (TypeError, AttributeError, KeyError) as error:  # Its validators expect right types.
        raise ValidationError(f"{where} is not laid out as specified: {one_line(error)}") from None


def _document(path: Path) -> Mapping[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise ValidationError(f"{path.name} has over {MAX_BYTES:,} bytes, as no description does.")
    try:
        (parser := YAML(typ="safe", pure=True)).Resolver = _Resolver
        found = [*filter(None, parser.load_all(path.read_bytes()))]
    except ReaderError as error:
        raise ValidationError(
            f"it is not text in UTF-8, or has a control character, at position {error.position}. "
            "Save it as plain text in UTF-8."
        ) from None
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or one_line(error)
        where = f" in line {mark.line + 1}" if mark else ""
        advice = " Use spaces, not tabs." if "\\t" in problem else ""
        if "\n\xa0".encode() in path.read_bytes():
            advice = " It is indented with no-break spaces. Replace them with plain ones."
        raise ValidationError(f"it is not valid YAML{where}: {problem}.{advice}") from None
    if len(found) != 1 or not isinstance(found[0], Mapping):
        raise ValidationError("it is not one description of a bioimage.io model.")
    return found[0]


def _weights(stated: Any) -> tuple[Source, ...]:
    given = stated if isinstance(stated, Mapping) else {}
    entries = {str(key).lower(): entry for key, entry in given.items() if entry}
    if "onnx" not in entries:
        raise ValidationError(
            f"it has {'weights only as ' + ', '.join(entries) if entries else 'no weights'}, and "
            "onnx is needed. `bioimageio add-weights` of bioimageio.core converts PyTorch's, and "
            "tf2onnx TensorFlow's."
        )
    own = entry if isinstance(entry := entries["onnx"], Mapping) else {}
    # A checksum under a wrong key would go unverified.
    known = {key for each in FORMATS.values() for key in each.OnnxWeightsDescr.model_fields}
    if stray := [*(x for x in entries if x in known), *(x for x in own if x not in known)]:
        raise ValidationError(f"{stray[0]} under weights is misspelt, or wrongly indented.")
    return tuple(source_of(x, "weights.onnx") for x in (entry, own.get("external_data")) if x)


def _validated(stated: Mapping[str, Any], key: str, kind: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and bioimageio.spec's description of each of the inputs or the outputs."""
    if not (isinstance(entries := stated.get(key), list) and entries):
        raise ValidationError(f"it has no list of {key}, each after a dash.")
    for number, entry in enumerate(entries):
        with validating(f"{key}.{number}"):
            _check_nesting(entry, f"{key}.{number}")
            entry = {k: x for k, x in entry.items() if k not in UNUSED and x is not None}
            if other := entry.get("output_of"):  # Its validator would fetch that package.
                raise ValidationError(
                    f"{key}.{number} is the output_of {other}, and no other package is fetched. "
                    "Run that one first, remove this line, and give its result as the input."
                )
            steps = _checked_steps(entry.get(STEPS[key], []), f"{key}.{number}.{STEPS[key]}")
            tensor = kind.model_validate(entry | {STEPS[key]: steps})
        yield str(getattr(tensor, "id", None) or tensor.name), tensor


def _inner_key_among(keys: Iterable[object]) -> str | None:
    """Return the first key that is one of a tensor's, or nearly that of its steps."""
    for key in map(str, keys):
        word = key.strip().lower()
        if word in INNER_KEYS or difflib.get_close_matches(word, STEPS.values(), 1, 0.8):
            return key.strip()
    return None


def _check_nesting(entry: Mapping[str, Any], where: str) -> None:
    """Refuse a tensor's key that is indented so far that it has become part of the one above."""
    for above in *UNUSED, "data":
        inner = entry.get(above)
        # A block of text swallows the lines below it, and a mapping takes them as keys.
        lines = re.findall(r"^ *(\w+): *$", inner, re.MULTILINE) if isinstance(inner, str) else []
        stray = _inner_key_among(inner) if isinstance(inner, Mapping) else None
        if stray := stray or next((word for word in lines if word in STEPS.values()), None):
            raise ValidationError(f"{where}: {stray} is indented too far, and lies in {above}.")


def _checked_steps(stated: object, where: str) -> list[dict[str, Any]]:
    """Return steps without their empty entries, and refuse any that is not a standard one."""
    if not (isinstance(stated, list) and all(isinstance(each, Mapping) for each in stated)):
        raise ValidationError(
            f"{where} must list its steps as `- id: sigmoid`, or `- name: sigmoid` in format 0.4."
        )
    for step in stated:
        if (name := step.get("id", step.get("name"))) and name not in STANDARD:
            close = difflib.get_close_matches(str(name).lower(), STANDARD, 1, 0.8)
            raise ValidationError(
                f"its step {name} is none of the standard ones, and no code of a package is run. "
                + (f"Did you mean {close[0]}?" if close else _without_steps())
            )
    return [_with_axes({key: value for key, value in step.items() if value}) for step in stated]


def _with_axes(step: dict[str, Any]) -> dict[str, Any]:
    """Spell out that a step of format 0.4 names no axes, which bioimageio.spec needs of outputs."""
    if step.get("name") not in ("scale_linear", "scale_mean_variance"):
        return step
    return step | {"kwargs": {"axes": ""} | step.get("kwargs", {})}


def _without_steps() -> str:
    return (
        "Remove it from the description and apply it yourself, or run the ONNX file itself with "
        f"{setting('scale')}."
    )


def _check_images(inputs: list[Tensor]) -> None:
    for each in inputs:
        if not 2 <= len(each.space) == len(each.order) - 2 == len(inputs[0].space) <= 3:
            raise ValidationError(
                f"its input {each.name!r} has axes of {', '.join(x.kind for x in each.axes)}. Only "
                "images of 2 or 3 space axes are run, so give the ONNX file itself a .npy."
            )


def _with_steps(tensor: Tensor, stated: Any, inputs: Mapping[str, Tensor]) -> Tensor:
    """Add a tensor's steps. An input must hold its stated type, and an output is given its own."""
    is_input, subject = tensor.name in inputs, repr(tensor.name)
    own = getattr(stated, STEPS["inputs" if is_input else "outputs"])
    steps = tuple(steps_of(own, tensor, inputs))
    if is_input:
        steps = EnsureDtype(tensor.dtype, subject, truncates=False), *steps
    elif isinstance(stated, v0_4.OutputTensorDescr):
        steps = *steps, EnsureDtype(tensor.dtype, subject)
    return replace(tensor, steps=steps)
