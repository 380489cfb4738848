"""Marks for the tests that Windows or macOS cannot run."""

import sys

import pytest


def _linux_only(reason):
    return pytest.mark.skipif(sys.platform != "linux", reason=reason)


forks = _linux_only("Windows has no fork, and Metal cannot be used after one")
measures_memory = _linux_only("the process's memory is measured and capped in Linux's ways")
hides_drivers = _linux_only("no variable hides the drivers of Direct3D or Metal")
makes_links = pytest.mark.skipif(sys.platform == "win32", reason="a link takes a privilege there")
sets_alarms = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGALRM")
