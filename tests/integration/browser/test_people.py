"""Importing a class, changing a user and removing them."""

from playwright.sync_api import expect

from tests.integration.browser.screenshot import SIZES
from tests.support.browser import CUT_OFF, SMALL_TARGETS, press

CLASS = "Spring\r\n\r\nE-mail;Group\r\nstudent01@example.org;optics\r\nstudent02@example.org;optics"
FILE = {"name": "class.csv", "mimeType": "text/csv", "buffer": CLASS.encode("utf-16")}


def test_a_class_is_imported_and_a_user_is_promoted_and_removed(page, go):
    go("people")
    press(page, "Import a class list")
    page.get_by_label("File", exact=True).set_input_files(FILE)
    press(page, "Import", "button")
    expect(page.locator("main")).to_contain_text("2 added")
    press(page, "Back")

    press(page, "Change student01")
    page.get_by_label("Role").select_option("manager")
    press(page, "Save", "button")
    expect(page.locator("tbody")).to_contain_text("manager")
    press(page, "Token for student01")
    press(page, "Make a token", "button")
    expect(page.locator("pre")).to_contain_text("ay_")

    for size, faults in (("laptop", CUT_OFF), ("narrow", SMALL_TARGETS)):
        page.set_viewport_size(SIZES[size])
        for path in ("free", "new-user", "import-people", "people"):
            go(path)
            assert page.evaluate(faults) == [], path
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path

    press(page, "Remove student02")
    press(page, "Remove", "button")
    expect(page.locator("main")).to_contain_text("Their access has ended")
    expect(page.locator("tbody")).not_to_contain_text("student02")
