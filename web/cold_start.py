"""Time the page from a cold start to its first result, and take its picture."""

import argparse
import time
from pathlib import Path

from .browsers import launching, serving

TRIES = 3
HAS_RESULT = "() => document.querySelector('#image .time')?.textContent.includes('ms')"


def main() -> None:
    """Print the time and download size of several cold starts, and take any screenshot."""
    parser = argparse.ArgumentParser(prog="python -m web.cold_start", description=__doc__)
    parser.add_argument("folder", type=Path, help="as built by web.build")
    parser.add_argument("--screenshot", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    for _ in range(TRIES):
        with serving(arguments.folder) as site, launching("chromium") as browser:
            page = browser.new_page(viewport={"width": 1200, "height": 900})
            start = time.perf_counter()
            page.goto(site.url)
            # A locator would look only every half second.
            page.wait_for_function(HAS_RESULT, polling=20, timeout=120_000)
            seconds, megabytes = time.perf_counter() - start, site.bytes_of(site.requests) / 1e6
            print(f"{seconds:.1f} s (goal: at most 10), {megabytes:.1f} MB (goal: at most 25)")
    if arguments.screenshot:
        take_picture(arguments.folder, arguments.screenshot)


def take_picture(folder: Path, path: Path) -> None:
    """Segment the brain sample in the page, and save a screenshot.

    Without a GPU, this takes minutes.
    """
    with serving(folder) as site, launching("chromium") as browser:
        page = browser.new_page(viewport={"width": 1200, "height": 1100})
        page.set_default_timeout(1_800_000)
        page.goto(site.url)
        page.locator(".sample").click()
        page.locator(".legend").wait_for()
        page.locator("#segment .viewer[aria-busy=false]").wait_for()
        page.locator("#status").wait_for(state="hidden")
        print(page.locator("#segment tbody").inner_text())
        page.locator("#segment").screenshot(path=path)


if __name__ == "__main__":
    main()
