"""What there is, who has it, and taking it out of service."""

from tests.support.cloud import fault, new_uuid
from tests.support.hardware import address, card
from tests.support.kubernetes_objects import gpu_node

NOVAS = "n1_0000:AF:00.0"
KIND = "CUSTOM_PCI_10DE_1EB8"


def listed(user, query):
    """Through pages of one, so that each must carry the filter on."""
    names, path = [], f"/api/v1/devices?limit=1&{query}"
    while path:
        page = user.get(path)
        names += (f"{device['host']}/{device['local_id'][5:7]}" for device in page["devices"])
        path = page["next"] and page["next"][page["next"].index("/api") :]
    return " ".join(names)


def act(cloud, path, reason=None):
    return cloud.admin.call("POST", f"/api/v1/{path}", reason and {"reason": reason})


def add_novas(cloud, name=NOVAS, kind=KIND, total=1):
    if not cloud.placement.provider("n1"):
        cloud.placement.add_provider("n1")
    cloud.placement.add_provider(name, "n1")
    if kind.startswith("CUSTOM_"):
        cloud.placement.call("PUT", f"/resource_classes/{kind}")
    cloud.placement.edit(name, "inventories", {kind: {"total": total}})


def test_devices_are_filtered(cloud):
    a, b = cloud.add_host("a", gpus=3), cloud.add_host("b")
    b.send(card("b", vendor="1002", model="Instinct"))
    cloud.boot(a)
    cloud.set_status(a, "disable", 2)
    add_novas(cloud)
    cloud.settle()

    for query, expected in {
        "": "a/01 a/02 a/03 b/01 n1/af",
        "host=B": "b/01",
        "vendor=NVIDIA": "a/01 a/02 a/03 n1/af",
        "vendor=0x1002": "b/01",
        "model=tesla": "a/01 a/02 a/03",
        "state=quarantined": "a/02",
        "project=alpha": "a/01",
        "free=true&platform=agent": "a/03 b/01",
        "platform=nova": "n1/af",
    }.items():
        assert listed(cloud.admin, query) == expected, query
    assert listed(cloud.user("manager", "beta"), "project=alpha") == ""
    for query in ("state=busy", "free=perhaps", "platform=aws", "colour=red"):
        assert cloud.admin.call("GET", f"/api/v1/devices?{query}").status_code == 400


def test_a_device_shows_its_past_and_its_hosts_problems(cloud):
    host = cloud.add_host()
    host.send(card("a"), card("a", 2))
    cloud.release(arq := cloud.boot(host))
    host.send(error="it broke")

    shown = cloud.admin.get("/api/v1/devices/A:1:0.0")

    assert [(hold["instance_uuid"], bool(hold["until"])) for hold in shown["holds"]] == [
        (arq["instance_uuid"], True)
    ]
    assert [event["action"] for event in shown["events"]] == ["device.stale", "device.add"]
    assert shown["host_problems"] == ["test_driver failed: it broke"]
    assert cloud.user("manager", "beta").get(f"/api/v1/devices/{shown['uuid']}")["holds"] == []
    assert len(cloud.admin.get("/api/v1/hosts/a")["devices"]) == 2


def test_a_quarantine_is_at_once_lists_the_holders_and_agrees_with_v2(cloud):
    host = cloud.add_host()
    host.send(card("a", functions=(0, 1)))
    arq = cloud.boot(host)

    (device,) = act(cloud, f"devices/a:{address(1)}/quarantine", "ECC errors").json()["devices"]

    def status():
        return cloud.admin.get(f"/v2/devices/{device['uuid']}", version="2.3")["status"]

    assert [holder["instance_uuid"] for holder in device["holders"]] == [arq["instance_uuid"]]
    assert "ECC errors" in fault(cloud.bind(cloud.request(), host))
    assert (status(), cloud.arq(arq["uuid"])) == ("maintaining", arq)
    cloud.set_status(host, "enable")
    assert cloud.device(host)["state"] == "available"
    cloud.set_status(host, "disable")
    act(cloud, f"devices/{device['uuid']}/restore")
    assert status() == "enabled"
    assert act(cloud, f"devices/{device['uuid']}/quarantine", " ").status_code == 400
    assert act(cloud, f"devices/:{address(1)}/quarantine", "which host?").status_code == 400


def test_a_hosts_quarantine_covers_new_cards_and_leaves_each_cards_own(cloud):
    host = cloud.add_host()
    host.send(card("a"))
    act(cloud, f"devices/a:{address(1)}/quarantine", "its own")
    act(cloud, "hosts/a/quarantine", "fan")
    host.send(card("a"), card("a", 2))
    cloud.settle()
    assert cloud.placement.inventories(host.deployable(2)) == {"PGPU": (1, 1)}

    after = act(cloud, "hosts/a/restore").json()["devices"]

    assert [(device["state"], device["reason"]) for device in after] == [
        ("quarantined", "its own"),
        ("available", None),
    ]


def test_a_reason_may_have_any_space_or_joiner_but_is_one_line(make_cloud):
    cloud = make_cloud(alone=True)
    cloud.add_host(gpus=1)

    def quarantine(reason):
        return cloud.admin.call("POST", "/api/v1/hosts/a/quarantine", {"reason": reason})

    reason = "90\u00a0°C, \u0645\u06cc\u200c\u0634\u0648\u062f \U0001f469\u200d\U0001f527"
    assert quarantine(reason).json()["devices"][0]["reason"].endswith(reason)
    for bad in ("a\nb", "a\x1b[2J", "a\u202eb", "\u200d\u00a0"):
        assert quarantine(bad).status_code == 400


def test_recovery_lifts_only_an_automatic_quarantine(cloud):
    host = cloud.add_host()

    def report(healthy):
        host.send(*(card("a", bus, healthy=healthy) for bus in (1, 2)))
        return [device["state"] for device in cloud.devices()]

    report(True)
    assert report(False) == ["unhealthy"] * 2
    act(cloud, f"devices/a:{address(1)}/quarantine", "to be sure")
    assert report(True) == ["quarantined", "available"]

    actions = [event["action"] for event in cloud.admin.get("/api/v1/events?subject=a")["events"]]
    assert actions[:5] == [
        *["device.recovered"] * 2,
        "device.quarantine",
        *["device.unhealthy"] * 2,
    ]
    report(False)
    assert report(None)[1] == "unhealthy"
    cloud.set_status(host, "enable", 2)
    assert cloud.device(host, 2)["state"] == "unhealthy"
    cloud.admin.call("POST", f"/api/v1/devices/a:{address(2)}/restore", {"forget_health": True})
    assert report(None)[1] == "available"


def test_novas_own_devices_are_shown_with_their_holders_and_never_written(cloud):
    assert "report_in_placement" in cloud.admin.get("/api/v1/devices")["note"]
    add_novas(cloud)
    add_novas(cloud, vgpu := "n1_pci_0000_84_00_0", "VGPU", 4)
    cloud.placement.allocate(instance := new_uuid(), vgpu, resource_class="VGPU")
    cloud.settle()

    answer = cloud.admin.get("/api/v1/devices")
    by_id = {device["local_id"]: device for device in answer["devices"]}
    shared = by_id["0000:84:00.0"]
    assert (answer["note"], by_id["0000:af:00.0"]["vendor"]) == (None, "10de")
    assert (shared["platform"], shared["slots"], shared["allocated"]["slots"]) == ("nova", 4, 1)
    assert [(h["instance_uuid"], h["project_id"]) for h in shared["holders"]] == [
        (instance, "alpha")
    ]
    assert cloud.admin.get("/api/v1/devices/n1:84:00.0")["uuid"] == shared["uuid"]
    assert len(cloud.admin.get("/api/v1/hosts/n1")["devices"]) == 2
    assert act(cloud, f"devices/{shared['uuid']}/quarantine", "x").status_code == 409
    assert (cloud.admin.get("/v2/devices")["devices"], cloud.placement.writes()) == ([], [])

    cloud.placement.fail()
    cloud.settle()
    assert [device["state"] for device in cloud.devices()] == ["stale"] * 2
    cloud.placement.recover()
    cloud.placement.deallocate(instance)
    cloud.placement.delete_provider(NOVAS)
    cloud.settle()
    assert [(device["state"], device["holders"]) for device in cloud.devices()] == [
        ("available", [])
    ]
    assert cloud.admin.get("/api/v1/holds?all=true")["holds"][0]["fraction"] == 0.25


def test_novas_own_devices_are_read_from_a_placement_that_lacks_the_owners_trait(cloud):
    usual = cloud.placement.answer

    def as_an_older_one(method, path, query, body, version):
        if "OWNER_CYBORG" in query.get("required", ""):
            return 400, {"errors": [{"detail": "No such trait(s): OWNER_CYBORG"}]}
        return usual(method, path, query, body, version)

    cloud.placement.answer = as_an_older_one
    add_novas(cloud)
    cloud.settle()
    assert [(each["platform"], each["state"]) for each in cloud.devices()] == [
        ("nova", "available")
    ]


def test_a_card_that_nova_and_an_agent_both_have_counts_once(cloud):
    add_novas(cloud)
    cloud.add_host("n1", root=False).send(card("n1", 0xAF))
    cloud.settle()
    assert [model["platform"] for model in cloud.admin.get("/api/v1/capacity")["models"]] == [
        "nova"
    ]


def test_a_clusters_cards_are_listed_and_counted_but_not_changed(follow):
    cluster = follow()
    cluster.put(gpu_node("k", "GPU-0"))
    admin = cluster.cloud.admin

    assert admin.get("/api/v1/devices?vendor=10de&free=true")["devices"][0]["host"] == "k"
    assert admin.get("/api/v1/devices/k:GPU-0")["platform"] == "kubernetes"
    assert len(admin.get("/api/v1/hosts/k")["devices"]) == 1
    assert admin.get("/api/v1/capacity")["models"][0]["free"] == 1
    assert "cordon" in act(cluster.cloud, "devices/k:GPU-0/quarantine", "x").text
