"""In the demo time passes: claims come and go, and cards break."""

import json

from accelyard.demo import passing_claims
from tests.functional.cli.test_demo import Demo
from tests.support.waiting import wait_for

HELD = "demo-train-3:0000:1a:00.0"


def test_claims_come_and_go_and_a_card_breaks(commands, tmp_path):
    demo, here = Demo(commands, tmp_path, pace=1), ("--state-dir", tmp_path)

    def passing():
        claims = demo.every("claims", all="true", limit=1000)
        return [claim for claim in claims if claim["user_id"] == passing_claims.USER]

    def fault(*words):
        return json.loads(commands.output("demo", "fault", *words, *here, "--format", "json"))

    wait_for(lambda: any(claim["state"] == "released" for claim in passing()), 180)
    assert {claim["host"] for claim in passing()} <= {host for _, host in passing_claims.PLACES}

    def on_demand():
        return [loan for loan in demo.every("loans", all="true") if loan["on_demand"]]

    (lent, *_) = wait_for(lambda: [card for loan in on_demand() for card in loan["cards"]], 180)
    assert lent["host"] == "demo-dual-1"
    wait_for(lambda: "sweep-0 gets no loan" in str(demo.get("clusters")), 180)

    (free,) = fault()
    assert (free["effect"], free["holders"]) == ("withdrawn", 0)
    (held,) = fault(HELD, "--rule", " Remap.Pending")
    assert (held["state"], held["effect"], held["holders"]) == ("unhealthy", "withdrawn", 1)
    assert demo.get(f"claims/{demo.get(f'devices/{HELD}')['holders'][0]['uuid']}")["card_failed"]
    assert [(card["state"], card["effect"]) for card in fault("--rule", "xid.13")] in (
        [("available", None)],
        [("allocated", None)],
    )
    wait_for(lambda: demo.get(f"devices/{free['uuid']}")["state"] == "available", 180)
    past = demo.every("faults", device=free["uuid"], all="true", rule="xid.48")
    assert [fault["ending"] for fault in past] == ["reset"]
    effects = [card["effect"] for card in fault("--hosts", 6, "--rule", "xid.79")]
    assert len(effects) == 6 and "held_back" in effects and demo.get("breaker")["tripped"]

    for words, cause in [
        (("--rule", "smoke"), "It has: xid.79"),
        ((HELD, "--rule", "ras.ue"), "Only an AMD GPU"),
        ((HELD, "--hosts", 2), "either a device or a number of hosts"),
        ((demo.every("devices", platform="kubernetes")[0]["uuid"],), "simulated agent"),
    ]:
        assert cause in commands.error("demo", "fault", *words, *here)


def test_a_real_server_breaks_nothing(cloud):
    cloud.add_host(gpus=1)
    refused = cloud.admin.call("POST", "/api/v1/demo/faults", {})
    assert refused.status_code == 409 and "no simulated cards" in refused.text
