"""The quotas page and the claim form, in a real browser."""

from playwright.sync_api import expect

from tests.support.browser import CUT_OFF, press, sign_in
from tests.support.hardware import card


def test_an_admin_sets_a_quota_and_a_member_claims_within_it(page, cloud):
    facts = {"model_name": "NVIDIA L40S", "memory_mib": 46068}
    cloud.add_host().send(card("a"), *(card("a", bus, **facts) for bus in (2, 3, 4)))
    cloud.settle()
    sign_in(page, cloud)
    press(page, "Manage")
    press(page, "Quotas")
    press(page, "New quota")
    page.get_by_label("Project", exact=True).fill("alpha")
    page.get_by_label("Cards", exact=True).fill("2")
    page.get_by_label("Longest claim").fill("3d")
    press(page, "Save", "button")
    expect(page.get_by_role("region", name="Use of quotas")).to_contain_text("0 of 2")
    assert page.evaluate(CUT_OFF) == []
    press(page, "Sign out", "button")

    page.get_by_label("Token").fill(cloud.token("member"))
    press(page, "Sign in with a token", "button")
    press(page, "Workloads")
    press(page, "Claim cards")
    page.get_by_label("How many cards").fill("3")
    page.get_by_label("NVIDIA L40S (48G)").check()
    press(page, "Claim", "button")
    expect(page.get_by_role("alert")).to_contain_text("The quota of project alpha is 2 cards")
    expect(page.get_by_label("NVIDIA L40S (48G)")).to_be_checked()
    page.get_by_label("How many cards").fill("2")
    press(page, "Claim", "button")
    expect(page.get_by_role("heading", level=1)).to_contain_text("active")
    expect(page.get_by_role("main")).to_contain_text("2 x NVIDIA L40S")
