"""What must stay in view, and within reach of a finger."""

import pytest
from playwright.sync_api import expect

from tests.integration.browser.screenshot import SIZES
from tests.support.browser import CUT_OFF, SMALL_TARGETS, press
from tests.support.hardware import address
from tests.support.pages import measure

LONG = "computer-vision-and-autonomous-driving-research-" * 3


@pytest.fixture(scope="module")
def paths(shared_cloud):
    """The pages that show an idle card, which a project with a long name holds."""
    host = shared_cloud.add_host("rack12-node34-of-the-western-hall", gpus=2)
    uuid = shared_cloud.claim(
        by=shared_cloud.user("admin", LONG), host=host.name, duration="4h"
    ).json()["uuid"]
    measure(shared_cloud, host, b1=1, b2=1)
    lists = ("", "map", "hosts", "devices?q=rack12", "workloads", "usage", "events", "profiles")
    own = (f"hosts/{host.name}", f"devices/{host.name}:{address(1)}", f"workloads/{uuid}")
    return (*lists, f"{own[1]}/report", *own, "profiles/PGPU/claim")


def test_no_column_is_cut_off_on_a_laptop_by_a_long_name(page, go, paths):
    page.set_viewport_size(SIZES["laptop"])
    for path in paths:
        go(path)
        assert page.evaluate(CUT_OFF) == [], path


def test_an_admins_menu_is_one_row_on_a_laptop_and_leads_to_every_page(page, go):
    go("")
    for width in (1260, 1280, 1360, 1401):
        page.set_viewport_size({"width": width, "height": 800})
        page.locator(".who span").evaluate("(name, text) => name.textContent = text", LONG)
        assert page.locator(".top").bounding_box()["height"] < 60, width
    press(page, "Manage")
    for name in ("Quotas", "Doctor", "Events", "Notifications", "Profiles", "People"):
        press(page, name)
        expect(page.locator("nav [aria-current]").first).to_have_text("Manage")
        expect(page.get_by_role("link", name=name, exact=True).first).to_have_attribute(
            "aria-current", "page"
        )


def test_all_that_can_be_pressed_on_a_phone_is_44_px_each_way(page, go, paths):
    page.set_viewport_size(SIZES["narrow"])
    for path in paths:
        go(path)
        assert page.evaluate(SMALL_TARGETS) == [], path
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path


def test_a_chart_stays_where_it_is_when_its_period_is_changed(page, go, paths):
    page.set_viewport_size({"width": 1280, "height": 400})
    go(paths[-3])
    week = page.get_by_role("link", name="7d", exact=True)
    week.scroll_into_view_if_needed()
    before = week.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0
    week.click()
    expect(week).to_have_attribute("aria-current", "true")
    assert week.bounding_box()["y"] == pytest.approx(before, abs=2) and "span=7d" in page.url
