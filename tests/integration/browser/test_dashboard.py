"""The dashboard in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.integration.browser.screenshot import SIZES, TOUR, start_demo, visit
from tests.support.browser import CUT_OFF, SMALL_TARGETS, press, sign_in
from tests.support.hardware import address, card
from tests.support.kubernetes_objects import gpu_node, pod

MARKUP = "<img src=x onerror=alert(1)>\"'><b>&amp;"


@pytest.fixture
def host(cloud):
    host = cloud.add_host(gpus=2)
    cloud.add_profile("gpu", {"resources:PGPU": "1"})
    cloud.settle()
    return host


def test_sign_in_filter_quarantine_restore_and_sign_out(page, cloud, host):
    instance = cloud.boot(host, 2, profile="gpu")["instance_uuid"]
    sign_in(page, cloud)
    press(page, "Devices")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("State").select_option("held")
    press(page, "Apply", "button")
    assert "state=held" in page.url
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(1)

    press(page, f"a {address(2)}")
    press(page, "Quarantine")
    expect(page.get_by_role("region", name="Holders")).to_contain_text(instance[:8])
    assert cloud.device(host, 2)["state"] == "allocated"
    page.get_by_label("Reason").fill("a loud fan")
    press(page, "Quarantine", "button")
    expect(page.get_by_text("Quarantined: a loud fan")).to_be_visible()
    assert cloud.device(host, 2)["state"] == "quarantined"

    press(page, "Restore")
    press(page, "Restore", "button")
    assert cloud.device(host, 2)["state"] == "allocated"

    press(page, "Sign out", "button")
    page.goto(f"{cloud.url}/ui/devices")
    expect(page).to_have_title("Sign in · Accelyard")


def test_claim_and_release_by_keyboard(page, cloud, host):
    sign_in(page, cloud)
    press(page, "Manage")
    press(page, "Profiles")
    with page.expect_navigation():
        page.get_by_role("link", name="Claim gpu").press("Enter")
    expect(page.get_by_label("For how long")).to_be_focused()
    page.keyboard.type("4h")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("active")
    assert [device["state"] for device in cloud.devices()].count("allocated") == 1

    press(page, "Release")
    press(page, "Release", "button")
    host.work()  # A released card waits for its host's report.
    assert {device["state"] for device in cloud.devices()} == {"available"}

    press(page, "Fleet map")
    page.locator(".map").get_by_role("link", name="a", exact=True).focus()
    for key in ("ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.get_by_title(address(2))).to_be_focused()


def test_a_reader_is_offered_no_action_and_is_refused_one(page, cloud, host):
    sign_in(page, cloud, "reader")
    menu = page.get_by_role("navigation", name="Pages").get_by_role("link")
    expect(menu).to_have_text(
        ["Overview", "Workloads", "Queue", "Reservations", "Profiles", "Usage", "Free cards"]
    )
    press(page, "Profiles")
    expect(page.get_by_role("link", name="Claim gpu")).to_have_count(0)

    # A form of the reader's own, with a good key, pointed at an action.
    page.evaluate("document.forms[0].action = 'profiles/gpu/claim'")
    press(page, "Sign out", "button")
    expect(page.get_by_role("alert")).to_contain_text("accelyard:claim:create")
    assert page.goto(f"{cloud.url}/ui/hosts/a/quarantine").status == 403
    assert {device["state"] for device in cloud.devices()} == {"available"}


def test_markup_in_a_host_a_pod_or_a_reason_is_shown_as_text(page, cluster):
    cloud = cluster.cloud
    cluster.put(gpu_node(f"n{MARKUP}", "GPU-1"))
    cluster.put(pod(f"p{MARKUP}", f"n{MARKUP}", "GPU-1,NVIDIA,8000,30:;"))
    cloud.add_host().send(card("a", model_name=f"m{MARKUP}"))
    cloud.admin.call("POST", "/api/v1/hosts/a/quarantine", {"reason": f"r{MARKUP}"})
    sign_in(page, cloud)

    for steps, letters in [
        ([""], "rnm"),
        (["map"], "n"),
        (["hosts"], "nm"),
        (["hosts?platform=kubernetes", "td a"], "np"),
        (["hosts/a"], "rm"),
        (["devices"], "nprm"),
        (["devices?platform=kubernetes", "td a"], "np"),
        (["workloads"], "np"),
        (["workloads", "td a"], "np"),
        (["usage?by=host"], "n"),
        (["events"], "r"),
    ]:
        visit(page, f"{cloud.url}/ui/", *steps)
        for letter in letters:
            expect(page.locator("main")).to_contain_text(letter + MARKUP)
        expect(page.locator("main img")).to_have_count(0)
    page.get_by_label("About").fill(MARKUP)
    press(page, "Apply", "button")
    expect(page.get_by_label("About")).to_have_value(MARKUP)


def test_a_page_refreshes_in_place_and_says_when_it_cannot(page, cloud):
    host = cloud.add_host("b")
    host.send(*(card("b", bus) for bus in range(1, 41)))
    page.clock.install()
    sign_in(page, cloud)
    press(page, "Devices")
    page.get_by_label("Search").fill("half a wor")
    (link := page.get_by_role("link", name=f"b {address(30)}")).focus()
    before = link.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0

    cloud.add_host("a", gpus=1)
    cloud.set_status(host, "disable", 35)
    page.clock.fast_forward(15_000)
    expect(page.locator("tbody tr")).to_have_count(41)
    expect(page.locator("tbody tr", has_text=address(35))).to_contain_text("disabled")
    expect(link).to_be_focused()
    expect(page.get_by_label("Search")).to_have_value("half a wor")
    assert link.bounding_box()["y"] == pytest.approx(before, abs=2)

    page.context.set_offline(True)
    page.clock.fast_forward(15_000)
    expect(page.locator("#lost")).to_contain_text(re.compile("no longer current. As of 20"))
    page.context.set_offline(False)
    page.clock.fast_forward(15_000)
    expect(page.locator("#lost")).to_be_hidden()
    page.complaints[:] = [
        complaint for complaint in page.complaints if "DISCONNECTED" not in complaint
    ]


def test_every_page_of_the_demo_fits_a_phone_and_a_laptop_and_asks_no_other_site(page, commands):
    root, link = start_demo(commands)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size(SIZES["narrow"])
    page.goto(link)
    for name, steps in TOUR.items():
        visit(page, root, *steps)
        expect(page.get_by_text("Simulated data.")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
        assert page.evaluate(SMALL_TARGETS) == [], name
        page.set_viewport_size(SIZES["laptop"])
        assert page.evaluate(CUT_OFF) == [], name
        page.set_viewport_size(SIZES["narrow"])
    assert all(url.startswith(root) for url in asked)

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert background() != light
