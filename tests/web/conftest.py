import pytest

pytest.register_assert_rewrite("tests.web.segmenting", "tests.web.visitor")

from tests.support import ROOT  # noqa: E402
from tests.web.segmenting import sides  # noqa: E402
from tests.web.visitor import visiting  # noqa: E402
from web.browsers import COMMANDS, launching, serving  # noqa: E402

SITE = ROOT / "out/web"


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        browser = getattr(item, "callspec", None) and item.callspec.params.get("browser")
        return browser != "firefox" or not item.get_closest_marker("chromium")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session")
def site():
    assert (SITE / "wheels.json").exists(), "The page is not built. Run `make test-web`."
    with serving(SITE) as served:
        yield served


@pytest.fixture(scope="session", params=COMMANDS)
def browser(request):
    with launching(request.param) as launched:
        yield launched


@pytest.fixture(scope="module")
def page(browser, site):
    with visiting(browser, site) as page:
        yield page


@pytest.fixture
def segment(page):
    return sides(page)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def blank_page(browser, site):
    """One of the site's own, since WebGPU needs a secure context."""
    with browser.new_page() as page:
        page.goto(f"{site.url}wheels.json")
        yield page
