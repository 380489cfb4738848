"""Serves the built page on this machine, and opens Chromium for it."""

import functools
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

FLAGS = [
    "--enable-unsafe-webgpu",  # Without it there is no adapter on Linux.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *arguments: object) -> None:
        self.server.requests.append(self.requestline)  # type: ignore[attr-defined]


class Site(ThreadingHTTPServer):
    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.requests: list[str] = []

    def bytes_served(self) -> int:
        paths = (line.split()[1].lstrip("/") or "index.html" for line in self.requests)
        return sum((self.folder / path).stat().st_size for path in paths)


@contextmanager
def serving(folder: Path) -> Iterator[Site]:
    with Site(folder) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()


@contextmanager
def chromium() -> Iterator[Browser]:
    """The system's own, which can reach nothing but this machine."""
    if (program := shutil.which("chromium")) is None:
        raise FileNotFoundError("There is no chromium command. On Debian, install chromium.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)
