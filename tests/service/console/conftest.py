import pytest
from playwright.sync_api import sync_playwright

from support.backends import program

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    """For one module, since Playwright's event loop would get in the way of other tests' own."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium-headless-shell"), args=QUIET)
