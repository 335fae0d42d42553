"""Chromium fixtures. A console error, an alert or a cross-origin request fails the test."""

import os
import shutil

import pytest

from support.web import serve_dashboard, write_hostile_session


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    playwright.expect.set_options(timeout=20_000)
    if not (chromium_path := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.mktemp("browser"))}
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=chromium_path, env=environment) as chromium_browser,
    ):
        yield chromium_browser


@pytest.fixture
def dashboard():
    write_hostile_session()
    with serve_dashboard(approvals=True) as running_dashboard:
        yield running_dashboard


@pytest.fixture
def page(browser, dashboard):
    with browser.new_context(base_url=dashboard.url) as context:
        page = context.new_page()
        page.browser_errors = browser_errors = []
        page.on("console", lambda message: message.type in ("error", "warning") and browser_errors.append(message.text))
        page.on("pageerror", lambda error: browser_errors.append(error))
        page.on("dialog", lambda dialog: (browser_errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(dashboard.url) or browser_errors.append(request.url))
        yield page
    assert browser_errors == []
