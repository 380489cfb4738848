import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def samples():
    """The folder of scanners' files that are not in the repository."""
    if not (folder := os.environ.get("WGPU_OPS_DICOM")):
        pytest.skip("WGPU_OPS_DICOM names no folder of DICOM samples")
    return Path(folder)
