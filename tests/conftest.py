import os
from pathlib import Path
from unittest import mock

import hypothesis
import pytest

import wgpu_ops as ops
from wgpu_ops.core.verdicts.processes import MODE_VARIABLE

pytest.register_assert_rewrite(
    "tests.conv_cases",
    "tests.layer_cases",
    "tests.onnx_graphs",
    "tests.pad_cases",
    "tests.scatter_cases",
    "tests.support",
)

from tests.support import SMALL_BUFFER, chosen_adapter  # noqa: E402 (its asserts are now rewritten)

# A verdict must not change the runtime or the kernels under test. Its own tests switch it on.
os.environ[MODE_VARIABLE] = "off"

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Only Dawn has matrix units, and it refuses old drivers, so those tests come with it."""
    if os.environ.get("WGPU_OPS_RUNTIME") != "dawn":
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("dawn")])
        items[:] = [item for item in items if not item.get_closest_marker("dawn")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test that profiles skips on an adapter that has no clock."""
    try:
        return (yield)
    except ops.DeviceError as error:
        if "timestamp-query" in str(error) and "timestamp-query" not in chosen_adapter().features:
            pytest.skip("this adapter has no timestamps")
        raise


def pytest_report_header():
    return f"adapters: {'; '.join(f'{a}, {a.driver}' for a in ops.adapters()) or 'none'}"


@pytest.fixture(autouse=True, scope="session")
def no_tuned_choices(tmp_path_factory):
    """Those of whoever runs the tests must not change which kernels are tested."""
    with mock.patch.dict(os.environ, WGPU_OPS_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture
def device():
    """Without an adapter this raises, so the tests fail rather than skip."""
    return ops.default_device()


@pytest.fixture(scope="module")
def small():
    """A device whose buffers are so small that most arrays are streamed."""
    return ops.Device(limits={"max-buffer-size": SMALL_BUFFER})


@pytest.fixture
def brain():
    if "WGPU_OPS_BRAIN" not in os.environ:
        pytest.skip("WGPU_OPS_BRAIN does not name the folder with the MRI and the network")
    return Path(os.environ["WGPU_OPS_BRAIN"])
