import pytest

from tests.support import ROOT
from web.browsers import COMMANDS, launching, serving

SITE = ROOT / "out/web"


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
def blank_page(browser, site):
    """One of the site's own, since WebGPU needs a secure context."""
    with browser.new_page() as page:
        page.goto(f"{site.url}wheels.json")
        yield page
