import pytest
from playwright.sync_api import sync_playwright

from support.backends import program
from support.service import free_port

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
FIREFOX_OFF = [
    *("toolkit.telemetry.enabled", "toolkit.telemetry.unified", "datareporting.healthreport.uploadEnabled"),
    *(
        "app.normandy.enabled",
        "network.captive-portal-service.enabled",
        "network.connectivity-service.enabled",
    ),
    "network.proxy.allow_bypass",
]


@pytest.fixture(scope="module")
def playwright():
    """For one module, since its event loop would get in the way of other tests' own."""
    with sync_playwright() as driver:
        yield driver


@pytest.fixture(scope="module")
def browser(playwright):
    return playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture(scope="module")
def firefox(playwright):
    """Debian's build, over WebDriver BiDi. All but loopback goes to a proxy of our own that never answers."""
    nowhere = free_port()
    preferences = {"network.proxy.type": 1, "network.proxy.failover_direct": False, "network.trr.mode": 5}
    for scheme in "http", "ssl":
        preferences |= {f"network.proxy.{scheme}": "127.0.0.1", f"network.proxy.{scheme}_port": nowhere}
    preferences |= dict.fromkeys(FIREFOX_OFF, False)
    return playwright.firefox.launch(
        channel="moz-firefox", executable_path=program("firefox-esr"), firefox_user_prefs=preferences
    )
