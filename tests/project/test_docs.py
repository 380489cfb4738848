"""The Python in the README and the docs runs. The blocks of one page share their names."""

import doctest
import inspect
import re

import numpy as np
import pytest

import wgpu_ops as ops
from tests.nnunet.folders import model
from tests.support import PUBLIC_NAMES, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page):
    return EXAMPLE.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model("Dataset005_Prostate", channels=2, folds=(0, 1))
    names = {}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), names)


@pytest.mark.quick
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(
        r"\]\((?!https:|\S*jpg)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    )
    for path, anchor in links:
        text = (page.parent / (path or page.name)).read_text(encoding="utf-8")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [re.sub(":? ", "-", each.lower()) for each in headings]


def test_the_examples_in_docstrings_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model("Dataset005_Prostate", channels=2, folds=(0, 1))
    finder, runner = doctest.DocTestFinder(), doctest.DocTestRunner()
    for name in PUBLIC_NAMES:
        for example in finder.find(getattr(ops, name), name, globs={"np": np, "ops": ops}):
            runner.run(example)
    assert (runner.failures, runner.tries > 50) == (0, True)


@pytest.mark.quick
@pytest.mark.parametrize("name", [n for n in PUBLIC_NAMES if inspect.isfunction(getattr(ops, n))])
def test_a_public_function_documents_each_argument(name):
    function = getattr(ops, name)
    documented = re.findall(r"^    (\w[\w, ]*):", inspect.getdoc(function), re.MULTILINE)
    assert inspect.signature(function).parameters.keys() <= {*", ".join(documented).split(", ")}
