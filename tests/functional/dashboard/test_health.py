"""The Health page, and what the pages of a card and of a holder say of faults."""

import re

import pytest

from tests.support.hardware import address, card
from tests.support.health import effects, faults, logged, observe, state
from tests.support.kubernetes_objects import NVIDIA, gpu_records, node, pod
from tests.support.pages import Visitor

GPU = "GPU-0b5d7c1e-1111-4222-8333-444455556666"
POOLED = "GPU-7f3a9d20-1111-4222-8333-444455556666"


@pytest.fixture
def cloud(make_cloud):
    return make_cloud(alone=True, config="[health]\nbreaker_floor = 1")


def totals(page):
    labels = r"Failing (\d+) .*? Held back (\d+) .*? Warned (\d+) .*? Holders hit (\d+)"
    return [int(count) for count in re.search(labels, page.text).groups()]


def cards(page):
    return [" ".join(row[:2]) for row in page.rows("Cards")]


def trip(cloud, *names):
    for name in names:
        observe(cloud.add_host(name), [card(name)], logged("xid.119"))


def test_it_lists_the_gravest_first_and_names_holders_only_to_those_who_may_know(cloud, admin):
    host, devices = cloud.add_host(), [card("a", bus) for bus in (1, 2, 3, 4)]
    observe(host, devices[2:3])
    claim = cloud.claim(by=cloud.user("admin", "vision")).json()["uuid"]
    assert "No card is failing" in admin.read("health").text

    hot = state("throttle.thermal", bus=1, detail="<b>hot</b>")
    observe(host, devices, hot, logged("xid.48", 3), logged("xid.79", 2), logged("xid.13", 4))

    page = admin.read("health")
    one, two, three = (f"a {address(bus)}" for bus in (1, 2, 3))
    assert totals(page) == [2, 0, 1, 1]
    assert cards(page) == [f"{three} failing", f"{two} failing", f"{one} warned"]
    assert [row[3] for row in page.rows("Cards")] == ["A reset", "A reboot", "Nothing"]
    assert page.rows("Holders")[0][:3] == [f"Claim {claim[:8]} of user", "vision", three]
    assert "<b>hot</b>" in page.text and "<b>hot</b>" not in page.html
    assert cards(admin.read("health", rule=" XID ", q=address(2))) == [f"{two} failing"]
    assert cards(admin.read("health", health="warned")) == [f"{one} warned"]
    assert "No card matches" in admin.read("health", rule="xid.4").text
    assert "1 card with a warning" in admin.read().text

    other = Visitor(cloud.url, token=cloud.token("manager", project="speech")).read("health")
    assert totals(other) == [2, 0, 1, 1] and "1 holder, not shown" in other.text
    assert claim[:8] not in other.html and "vision" not in other.html
    holder = Visitor(cloud.url, token=cloud.token("reader", project="vision"))
    assert holder.open("health").status == 403
    said = holder.read(f"workloads/{claim}").text
    assert "card failed" in said and "has failed: its memory had a double-bit error" in said


@pytest.mark.parametrize(("backlog", "after"), [("replay", [4, 0, 0, 0]), ("drop", [1, 0, 3, 0])])
def test_its_button_resets_the_breaker(cloud, admin, backlog, after):
    form = "health/reset-breaker"
    assert "nothing to reset" in admin.read(form).text
    trip(cloud, "a", "b", "c")
    manager = Visitor(cloud.url, token=cloud.token("manager"))
    assert "The circuit breaker has tripped" in manager.read().text
    assert "kept 2 failed cards in service" in manager.read("health").text
    assert admin.root + form in admin.read("health").links - manager.read("health").links
    assert manager.send("health", to=form, backlog=backlog).status == 403

    assert "Choose what becomes" in admin.send(form).text
    trip(cloud, "d")
    assert "Nothing was done" in admin.send(form, backlog="replay", shown="2").text
    assert admin.read(form).rows("Causes")[0][1:] == ["held back", "3", "3"]
    done = admin.send(form, backlog=backlog)

    assert "The breaker is reset" in done.text and "not tripped" in done.text
    assert totals(done) == after


def test_a_cards_page_has_every_condition_its_past_faults_and_its_errors(cloud, admin):
    host, path = cloud.add_host(), f"devices/a:{address(1)}"
    observe(host, [card("a")], state("remap.pending"), logged("xid.13"), logged("xid.13"))
    observe(host, [card("a")], state("remap.pending", holds=False), logged("xid.48"))
    observe(host, [card("a")], state("link.width"))
    for action in (f"{path}/quarantine", "hosts/a/drain"):
        assert cloud.admin.call("POST", f"/api/v1/{action}", {"reason": "a loud fan"}).ok

    page = admin.read(path)

    conditions = cloud.device(host)["conditions"]
    assert len(conditions) == 4 and all(each["reason"] in page.text for each in conditions)
    assert [(row[1], row[-1]) for row in page.rows("Faults")] == [
        ("warned", "not yet Clear"),
        ("withdrawn", "not yet Clear"),
        ("withdrawn", "just now passed"),
    ]
    assert "xid.13 2" in page.text and "Simulate a fault" not in page.text
    assert admin.send(f"{path}/break", rule="xid.79").status == 404

    (fault,) = faults(cloud, rule="xid")
    assert "The fault is cleared" in admin.send(f"faults/{fault['id']}/clear").text
    assert effects(cloud) == {"link.width": "warned"}
    assert "It ended" in admin.read(f"faults/{fault['id']}/clear").text
    assert {admin.open(f"faults/{name}/clear").status for name in ("x", 999, 10**20)} == {404}


def test_a_clusters_cards_are_there_and_a_warning_hides_no_other_reason(cluster):
    admin = Visitor(cluster.cloud.url, token=cluster.cloud.token("admin"))
    register = {NVIDIA: gpu_records(GPU).replace("true", "false")}
    cluster.put(node("n", register, {"nvidia.com/gpu": 10}))
    cluster.put(node("p", capacity={"nvidia.com/gpu": 2}))
    uid = cluster.put(pod("train", "n", f"{GPU},NVIDIA,8000,30:;"))
    add = cluster.prometheus.add
    add("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", 0x40, UUID=GPU, Hostname="n")
    add("DCGM_FI_DEV_ROW_REMAP_FAILURE", 1, UUID=POOLED, Hostname="p")
    cluster.tick()

    page, sick = admin.read("health"), cluster.card(GPU)

    assert totals(page) == [2, 0, 0, 1] and "train" in page.rows("Holders")[0][0]
    for text in (page.text, admin.read(f"devices/{sick['uuid']}").text, admin.read("devices").text):
        assert sick["reason"] in text and "heat is slowing it down" in text
    assert f"has failed: {sick['reason']}" in admin.read(f"workloads/{uid}").text
    admin.send(next(link for link in page.links if link.endswith("/clear")))
    assert totals(admin.read("health"))[0] == 1
