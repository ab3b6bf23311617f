"""Debian's Chromium, which can reach nothing but this machine."""

import os
import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

_ALONE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "install Debian's chromium, or set CHROMIUM to the browser's path"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_ALONE)
        with closing(browser):
            yield browser
