import pytest


@pytest.fixture(autouse=True)
def in_its_own_home(tmp_path, monkeypatch):
    """Keep the weights in the test's folder, and fetch none but from a test's own server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOTALSEG_WEIGHTS_PATH", raising=False)
    monkeypatch.setenv("TOTALSEG_HOME_DIR", str(tmp_path / "home"))
    monkeypatch.setenv("WGPU_OPS_TOTALSEG_RELEASES", "nowhere://")
