"""Headless Chromium, which may load nothing from elsewhere and meet no error."""

import contextlib
import shutil

import pytest

SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(1)>"


@contextlib.contextmanager
def launched():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    playwright.expect.set_options(timeout=30_000)
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=chromium) as browser,
    ):
        yield browser


@contextlib.contextmanager
def opened(url, width=1200, browser=None, until="networkidle"):
    """A page with its own history and storage, in `browser` or else in a new one."""
    faults, asked = [], []
    with contextlib.ExitStack() as stack:
        browser = browser or stack.enter_context(launched())
        page = stack.enter_context(browser.new_page(viewport={"width": width, "height": 800}))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url, wait_until=until)
        yield page
    assert not faults
    assert all(own.startswith((url, "data:")) for own in asked)
