"""Headless Chromium and Firefox for tests. Neither looks up any host, so they reach only servers on 127.0.0.1."""

import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from selenium import webdriver

_WINDOW_SIZE = (1400, 1000)
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,  # spare processes only take time from other tests
}


def chromium():
    """Returns a new Chromium. Without one the test is skipped, or in CI fails."""
    driver = shutil.which("chromedriver")
    if not driver:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    if binary := shutil.which("chromium"):
        options.binary_location = binary
    for flag in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "no-proxy-server"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    browser = webdriver.Chrome(options, webdriver.ChromeService(driver))
    browser.set_window_size(*_WINDOW_SIZE)
    return browser


def firefox():
    """Returns a new Firefox. Without one the test is skipped."""
    installed_by_tasks = Path(sys.prefix, "geckodriver", "bin")
    driver = shutil.which("geckodriver") or shutil.which("geckodriver", path=installed_by_tasks)
    binary = shutil.which("firefox-esr") or shutil.which("firefox")
    if not (driver and binary):
        pytest.skip("Firefox and geckodriver are not installed")
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.enable_bidi = True  # the protocol that does for Firefox what the DevTools protocol does for Chromium
    options.add_argument("--headless")
    for name, value in _FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    browser = webdriver.Firefox(options, webdriver.FirefoxService(driver))
    browser.set_window_size(*_WINDOW_SIZE)
    browser.script_errors = []  # Firefox keeps no log that a test could read afterwards
    browser.script.add_javascript_error_handler(lambda entry: browser.script_errors.append(entry.text))
    return browser


START_BY_NAME = {"chromium": chromium, "firefox": firefox}


def is_firefox(browser):
    return isinstance(browser, webdriver.Firefox)


def take_errors(browser):
    """Returns the errors of scripts, and in Chromium of the content policy, since they were last taken."""
    if is_firefox(browser):
        errors = browser.script_errors
        browser.script_errors = []
        return errors
    entries = browser.get_log("browser")
    return [entry["message"] for entry in entries if entry["level"] == "SEVERE" and entry["source"] != "network"]


@contextmanager
def new_tab(browser, downloads):
    """Opens a tab that downloads to this folder. Afterwards it closes all new tabs, and clears what they stored."""
    first_tab = browser.current_window_handle
    browser.switch_to.new_window("tab")
    if is_firefox(browser):
        browser.browser.set_download_behavior(allowed=True, destination_folder=downloads)
    else:
        browser.execute_cdp_cmd("Page.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(downloads)})
    take_errors(browser)
    yield
    for tab in set(browser.window_handles) - {first_tab}:
        browser.switch_to.window(tab)
        browser.execute_script("try { localStorage.clear(); } catch {}")  # a blank page has no storage
        browser.close()
    browser.switch_to.window(first_tab)
