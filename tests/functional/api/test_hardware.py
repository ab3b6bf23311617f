import json

import pytest

from tests.support.cloud import fault, new_uuid
from tests.support.hardware import card


@pytest.fixture
def cloud(make_cloud):
    return make_cloud(alone=True)


def test_the_fake_device_has_cyborgs_shapes_and_names(cloud):
    cloud.add_host("compute1", config="enabled_drivers = fake_driver").report()
    base = f"{cloud.url}/accelerator"

    (device,) = cloud.admin.get("/v2/devices")["devices"]
    assert (
        device
        == cloud.admin.get(f"/v2/devices/{device['uuid']}")
        == {
            "uuid": device["uuid"],
            "type": "FPGA",
            "vendor": "0xABCD",
            "model": "miss model info",
            "std_board_info": '{"device_id": "0xabcd", "class": "Fake class"}',
            "vendor_board_info": "fake_vendor_info",
            "hostname": "compute1",
            "links": [{"href": f"{base}/v2/devices/{device['uuid']}", "rel": "self"}],
            "created_at": device["created_at"],
            "updated_at": None,
        }
    )
    (deployable,) = cloud.admin.get("/v2/deployables")["deployables"]
    assert (
        deployable
        == cloud.admin.get(f"/v2/deployables/{deployable['uuid']}")
        == {
            "uuid": deployable["uuid"],
            "parent_id": None,
            "root_id": None,
            "name": "compute1_FakeDevice",
            "num_accelerators": 16,
            "device_id": 1,
            "attributes_list": '[{"traits1": "CUSTOM_FAKE_DEVICE"}, {"rc": "FPGA"}]',
            "rp_uuid": "f9d7848a-7688-361f-8e4b-3e58185de5fe",
            "driver_name": "fake",
            "bitstream_id": None,
            "links": [
                {"href": f"{base}/v2/deployables/{deployable['uuid']}", "rel": "self"},
                {"href": f"{base}/deployables/{deployable['uuid']}", "rel": "bookmark"},
            ],
            "created_at": deployable["created_at"],
            "updated_at": None,
        }
    )
    (attribute,) = cloud.admin.get("/v2/attributes?deployable_id=1&key=rc")["attributes"]
    assert (
        attribute
        == cloud.admin.get(f"/v2/attributes/{attribute['uuid']}")
        == {
            "uuid": attribute["uuid"],
            "deployable_id": 1,
            "key": "rc",
            "value": "FPGA",
            "links": [{"href": f"{base}/v2/attributes/{attribute['uuid']}", "rel": "self"}],
            "created_at": attribute["created_at"],
            "updated_at": None,
        }
    )


def test_status_appears_at_2_3_and_a_disabled_device_cannot_be_bound(cloud):
    host = cloud.add_host(gpus=1)

    def status():
        return cloud.admin.get("/v2/devices", version="2.3")["devices"][0]["status"]

    cloud.set_status(host, "disable")
    answer = cloud.bind(cloud.request(), host)
    assert (status(), answer.status_code, "disabled" in fault(answer)) == ("maintaining", 409, True)
    cloud.set_status(host, "enable")
    assert (status(), cloud.bind(cloud.request(), host).status_code) == ("enabled", 202)
    actions = "SELECT user_id, action FROM accelyard_history WHERE action LIKE '%able' ORDER BY id"
    assert cloud.sql(actions) == [("admin", "device.disable"), ("admin", "device.enable")]


def test_filters(cloud):
    cloud.add_host("a").send(card("a", 1, model="m2"), card("a", 2, model="m3", type="FPGA"))
    cloud.add_host("b").send(card("b", 1, model="m1", vendor="1002"))

    def models(query):
        return [device["model"] for device in cloud.admin.get(f"/v2/devices?{query}")["devices"]]

    def pairs(**filters):
        return "&".join(f"filters.field={k}&filters.value={v}" for k, v in filters.items())

    assert models("") == ["m2", "m3", "m1"]
    assert models("type=GPU") == ["m1", "m2"]
    assert models("type=GPU&hostname=a&vendor=10de") == ["m2"]
    assert models("type=gpu") == models("vendor=' OR 1=1 --") == []
    assert models(pairs(limit=2, marker="ignored")) == ["m1", "m3"]
    assert models(pairs(sort_key="model", sort_dir="asc")) == ["m1", "m2", "m3"]
    deployables = cloud.admin.get(f"/v2/deployables?{pairs(name='a_0000:02:00.0')}")["deployables"]
    assert [deployable["name"] for deployable in deployables] == ["a_0000:02:00.0"]
    for bad in (pairs(limit="x"), pairs(sort_key="x"), pairs(sort_dir="x"), "filters.field=limit"):
        assert cloud.admin.call("GET", f"/v2/devices?{bad}").status_code == 400


def test_what_is_not_there(cloud):
    for path, status in {
        "/v2/devices/x": 404,
        f"/v2/devices/{new_uuid()}": 404,
        "/v2/deployables/x": 400,
        f"/v2/deployables/{new_uuid()}": 404,
        "/v2/attributes/x": 400,
        f"/v2/attributes/{new_uuid()}": 404,
        "/v2/attributes?deployable_id=x": 400,
        f"/v2/attributes?deployable_id={10**30}": 400,
        "/v2/accelerator_requests/x": 400,
    }.items():
        assert cloud.admin.call("GET", path).status_code == status, path


def test_attributes_are_added_in_either_spelling_and_bad_ones_refused(cloud):
    cloud.add_host(gpus=1)

    def post(body):
        return cloud.admin.call("POST", "/v2/attributes", body)

    rack = {"deployable_id": 1, "key": "rack", "value": "r12"}
    made = post(rack).json()
    assert made.items() >= rack.items()
    assert post({"attribute": {**rack, "deployable_id": "1", "key": "row"}}).status_code == 201
    for change, status in (
        ({}, 409),
        ({"key": "rc"}, 400),
        ({"key": "trait9"}, 400),
        ({"key": "trait9", "value": "OWNER_NOVA"}, 400),
        ({"key": ""}, 400),
        ({"deployable_id": 2}, 404),
    ):
        assert post(rack | change).status_code == status, change

    assert cloud.admin.call("DELETE", f"/v2/attributes/{made['uuid']}").status_code == 204
    (deployable,) = cloud.admin.get("/v2/deployables")["deployables"]
    assert json.loads(deployable["attributes_list"])[3:] == [{"row": "r12"}]


def test_programming_is_refused_in_both_spellings(cloud):
    cloud.add_host(gpus=1)
    uuid = cloud.admin.get("/v2/deployables")["deployables"][0]["uuid"]
    body = [{"op": "replace", "path": "/program", "value": [{"image_uuid": new_uuid()}]}]

    for path in (f"/v2/deployables/{uuid}/program", f"/v2/deployables/{uuid}/program/{uuid}"):
        assert cloud.admin.call("PATCH", path, body).status_code == 409
        assert (
            cloud.admin.call("PATCH", path, [{"value": [{"image_uuid": "x"}]}]).status_code == 400
        )


def test_our_own_device_list_pages_and_names_holders(cloud):
    host = cloud.add_host(gpus=5)
    arq = cloud.boot(host)

    pages, url = [], f"{cloud.url}/api/v1/devices?limit=2"
    while url:
        page = cloud.admin.get(url.removeprefix(cloud.url))
        pages.append(page["devices"])
        url = page["next"]

    assert [[device["local_id"][5:7] for device in page] for page in pages] == [
        ["01", "02"],
        ["03", "04"],
        ["05"],
    ]
    first = pages[0][0]
    holder = {"kind": "arq", "uuid": arq["uuid"], "instance_uuid": arq["instance_uuid"]}
    since = arq["updated_at"].replace("+00:00", "Z")
    expected = {
        "uuid": first["uuid"],
        "platform": "agent",
        "host": "a",
        "local_id": "0000:01:00.0",
        "vendor": "10de",
        "model": "NVIDIA Corporation TU104GL [Tesla T4]",
        "state": "allocated",
        "reason": None,
        "healthy": None,
        "traits": ["CUSTOM_NVIDIA_1EB8", "OWNER_CYBORG"],
        "memory_mib": None,
        "slots": 1,
        "allocated": {"slots": 1, "memory_mib": None, "cores": None},
        "holders": [{**holder, "project_id": "alpha", "owner": None, "since": since}],
        "telemetry": {},
    }
    assert {name: first[name] for name in expected} == expected
    assert cloud.admin.call("GET", "/api/v1/devices?limit=1001").status_code == 400
