"""Reserving on the timeline, in the browser's own time zone."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from tests.integration.browser.screenshot import SIZES
from tests.support.browser import CUT_OFF, SMALL_TARGETS, press
from tests.support.reservations import RESERVATIONS

TOKYO = ZoneInfo("Asia/Tokyo")


def test_a_day_of_the_timeline_is_reserved_and_given_up(page, shared_cloud, go):
    shared_cloud.add_host("promised", gpus=2)
    devtools = page.context.new_cdp_session(page)
    devtools.send("Emulation.setTimezoneOverride", {"timezoneId": TOKYO.key})
    day = datetime.now(TOKYO).date() + timedelta(days=3)
    row = page.get_by_role("region", name="Cards by day", exact=True).locator(
        "tr", has_text="promised"
    )

    go()
    press(page, "Reservations")
    expect(page.locator("h1")).to_contain_text("Asia/Tokyo")
    row.first.get_by_role("link", name=f"Reserve on promised on {day}").click()
    page.get_by_label("How many cards").fill("3")
    page.get_by_label("For how long").fill("three days")
    page.get_by_label("What it is for").fill("a <b>deadline</b>")
    press(page, "Reserve", "button")
    expect(page.get_by_role("alert")).to_contain_text("only 2 such cards")
    page.get_by_label("How many cards").fill("2")
    press(page, "Reserve", "button")
    expect(page.locator("h1")).to_contain_text("a <b>deadline</b>")
    expect(page.locator("dl")).to_contain_text(f"{day} 00:00 +09:00")
    (made,) = shared_cloud.admin.get(RESERVATIONS)["reservations"]
    assert datetime.fromisoformat(made["starts_at"]) == datetime.combine(
        day, time(), TOKYO
    ).astimezone(UTC)

    own = f"reservations/{made['uuid']}"
    for size, faults in (("narrow", SMALL_TARGETS), ("laptop", CUT_OFF)):
        page.set_viewport_size(SIZES[size])
        for path in ("new-reservation", own, "reservations"):
            go(path)
            assert page.evaluate(faults) == [], path
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
    expect(row.locator("td.reserved")).to_have_count(2 * 3)

    row.locator("td.reserved a").first.click()
    press(page, "Delete")
    press(page, "Delete", "button")
    expect(page.get_by_role("status")).to_contain_text("The reservation is deleted")
    expect(row.locator("td.free")).to_have_count(2 * 14)
