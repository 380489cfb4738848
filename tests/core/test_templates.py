"""Compiled templates are kept between processes, and nothing depends on that."""

import os
import shutil

import pytest

from tests.support import run_python

pytestmark = pytest.mark.quick

RENDER = """
import jinja2
from unittest import mock
from wgpu_ops.core.templates import _environment, plain_wgsl
_environment()
compile_template = jinja2.Environment._generate
{meanwhile}
with mock.patch.object(jinja2.Environment, "_generate", autospec=True) as generate:
    generate.side_effect = compile_template
    assert "@compute" in plain_wgsl("marker.wgsl")
print(generate.call_count)
"""


def templates_compiled(folder, meanwhile=""):
    result = run_python("-c", RENDER.format(meanwhile=meanwhile), TMPDIR=str(folder))
    assert result.returncode == 0, result.stderr
    return int(result.stdout)


def test_a_second_process_compiles_none_unless_the_file_is_damaged(tmp_path):
    assert [templates_compiled(tmp_path) for _ in range(2)] == [1, 0]
    (cached,) = tmp_path.rglob("wgpu-ops-1-*.cache")
    cached.write_bytes(cached.read_bytes()[:25])
    assert [templates_compiled(tmp_path) for _ in range(2)] == [1, 0]


def test_the_folder_may_go_at_any_time(tmp_path):
    assert templates_compiled(tmp_path, f"import shutil; shutil.rmtree({str(tmp_path)!r})") == 1


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="Windows has a folder for each user")
def test_a_folder_that_is_not_the_users_own_is_not_used(tmp_path):
    templates_compiled(tmp_path)
    (folder,) = tmp_path.iterdir()
    shutil.move(folder, tmp_path / "planted")
    folder.symlink_to(tmp_path / "planted")
    assert templates_compiled(tmp_path) == 1
