"""MkDocs hooks that generate the manual's reference from the code. See mkdocs.yml.

A line such as `<!-- generated: commands -->` in a page is replaced by that part of the reference.
The README becomes the home page, and each `ops.name` in a page becomes a link to its entry.
"""

import argparse
import html
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import wgpu_ops
from wgpu_ops.cli import parser
from wgpu_ops.onnx.rules.table import COMPUTED, REAL, RULES, Rule
from wgpu_ops.onnx.support import OPSETS

ROOT = Path(__file__).resolve().parent.parent
SECTIONS = (
    "Scans and pipelines",
    "Models on arrays",
    "Tensors and devices",
    "Functions",
    "Operator classes and their options",
    "Errors",
)


class Examples(griffe.Extension):
    """Makes Griffe show a docstring's `Example:` as code, as it does only for `Examples:`."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Rename the section in the docstring of an object that Griffe has just found."""
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README and the changelog, which lie outside docs/."""
    for name, uri in ("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md"):
        text = (ROOT / name).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, uri, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Link a page's public names to the reference, and fill in its generated parts."""
    markdown = re.sub(r"(?<!\[)`(ops\.[\w.]+)`", r"[`\1`][\1]", markdown)
    parts = {"python": python_reference, "commands": command_reference, "onnx": onnx_reference}
    return re.sub(r"<!-- generated: (\w+) -->", lambda x: "\n".join(parts[x[1]]()), markdown)


def python_reference() -> Iterator[str]:
    """Yield the lines that ask mkdocstrings for each public name, under its section's heading."""
    names = sorted({*wgpu_ops.__all__, "sum"}, key=str.lower)
    for section in SECTIONS:
        yield f"\n## {section}\n"
        yield from (f"::: ops.{name}\n" for name in names if _section_of(name) == section)


def _section_of(name: str) -> str:
    pipelines, models, tensors, functions, classes, errors = SECTIONS
    value = getattr(wgpu_ops, name)
    package, folder, *_ = value.__module__.split(".")
    if inspect.isclass(value) and issubclass(value, Exception):
        return errors
    if folder in ("files", "pipeline", "transforms"):
        return pipelines
    if folder in ("nnunet", "onnx"):
        return models
    if package == "wgpu_backend" or folder == "core" or name == "tune":
        return tensors
    return functions if inspect.isfunction(value) else classes


def command_reference() -> Iterator[str]:
    """Yield the lines of a section for each command, with its usage, options and examples."""
    (commands,) = (x for x in parser()._actions if isinstance(x, argparse._SubParsersAction))
    for entry in commands._choices_actions:
        command = commands.choices[entry.dest]
        formatter = command._get_formatter()
        yield f"\n## `{command.prog}`\n"
        yield command.description or f"{_capitalized(entry.help or '')}."
        yield f"\n```text\n{command.format_usage()}```"
        for group in command._action_groups:
            hidden = [x for x in group._group_actions if argparse.SUPPRESS in (x.help, x.dest)]
            if actions := [x for x in group._group_actions if x not in hidden and x.dest != "help"]:
                yield f"\n| {_capitalized(group.title or '')} | Meaning |\n|---|---|"
            for action in actions:
                usage = html.escape(formatter._format_action_invocation(action))
                meaning = html.escape(formatter._expand_help(action)) if action.help else ""
                yield _row(f"<code>{usage}</code>", meaning)
        if command.epilog:
            yield f"\n```text\n{command.epilog.strip()}\n```"


def onnx_reference() -> Iterator[str]:
    """Yield the lines of a table of the ONNX operators, with the conditions of their rules."""
    alike = defaultdict(list)
    for kind, rule in sorted(RULES.items()):
        alike[rule.lower.__module__.rpartition(".")[2], _conditions(rule)].append(kind)
    yield f"Opsets {OPSETS[0]} to {OPSETS[-1]} are read.\n"
    yield "| Kind | Operators | The first input, and other conditions |\n|---|---|---|"
    for (module, conditions), kinds in sorted(alike.items()):
        yield _row(_capitalized(module), ", ".join(kinds), conditions)


def _conditions(rule: Rule) -> str:
    names = {(): "Any type", REAL: "Floats", COMPUTED: "Floats, integers or booleans"}
    types = tuple(rule.types or ())
    conditions = [names.get(types) or ", ".join(types)]
    if rule.ranks:
        fewest, most = min(rule.ranks), max(rule.ranks)
        conditions.append(f"{most} axes" if fewest == most else f"{fewest} to {most} axes")
    if rule.since > OPSETS[0]:
        conditions.append(f"from opset {rule.since}")
    if rule.has_many_outputs:
        conditions.append("outputs after the first may be used")
    return "; ".join(conditions)


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "&#124;") for cell in cells) + " |"


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]
