"""The Chromium on PATH, driven by Playwright."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.machine import require

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@contextmanager
def chromium():
    """Playwright runs an event loop in this thread meanwhile, so `asyncio.run` cannot be called."""
    path = require("chromium", "install it (apt-get install chromium; brew install chromium)")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*_OFFLINE, "--disable-gpu"])
        try:
            yield browser
        finally:
            browser.close()
