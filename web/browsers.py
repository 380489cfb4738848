"""Serves the built page on this machine, and opens a browser for it."""

import functools
import os
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

CHROMIUM_FLAGS = [
    "--enable-unsafe-webgpu",  # Without it there is no adapter on Linux.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX_PREFERENCES: dict[str, str | float | bool] = {
    "dom.webgpu.enabled": True,  # On Linux, WebGPU is still behind these three.
    "dom.webgpu.workers.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,
    "browser.sessionhistory.max_total_viewers": 0,  # Playwright loses a page that is kept for Back.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
}
COMMANDS = {"chromium": "chromium", "firefox": "firefox-esr"}


class Handler(SimpleHTTPRequestHandler):
    """A handler of static files that records each request on its server."""

    def log_message(self, format: str, *arguments: object) -> None:
        """Add the request line to the server's `requests`, and print nothing."""
        self.server.requests.append(self.requestline)  # type: ignore[attr-defined]


class Site(ThreadingHTTPServer):
    """An HTTP server for a folder, on a free port of 127.0.0.1, that lists its requests."""

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.requests: list[str] = []

    def bytes_of(self, requests: list[str]) -> int:
        """Return the total size of the files that the request lines ask for."""
        paths = (line.split()[1].lstrip("/") or "index.html" for line in requests)
        return sum((self.folder / path).stat().st_size for path in paths)


@contextmanager
def serving(folder: Path) -> Iterator[Site]:
    """Serve a folder on a background thread for the length of the block."""
    with Site(folder) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()


@contextmanager
def launching(name: str) -> Iterator[Browser]:
    """Launch the system's "chromium" or "firefox", with lookups of other hosts disabled."""
    if (program := shutil.which(COMMANDS[name])) is None:
        raise FileNotFoundError(f"There is no {COMMANDS[name]} command. On Debian, install that.")
    with sync_playwright() as playwright:
        if name == "chromium":
            yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
            return
        with _virtual_screen() as display:
            # This channel speaks WebDriver BiDi, so it needs no patched Firefox.
            yield playwright.firefox.launch(
                channel="moz-firefox",
                executable_path=program,
                firefox_user_prefs=FIREFOX_PREFERENCES,
                headless=False,
                env={**os.environ, "DISPLAY": display, "MOZ_ENABLE_WAYLAND": "0"},
            )


@contextmanager
def _virtual_screen() -> Iterator[str]:
    """Start Xvfb and yield its display, since headless Firefox has no WebGL2 without a GPU."""
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1600x1200x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            yield f":{server.stdout.readline().strip()}"
        finally:
            server.terminate()
