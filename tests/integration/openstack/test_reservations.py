"""Real Nova, and a card that is reserved."""

from oslab.client import request
from tests.support.waiting import wait_for

# The lab has one such card.
FPGA = {"resources:FPGA": "1", "trait:CUSTOM_FPGA_INTEL": "required"}


def test_nova_cannot_take_a_reserved_card_until_the_reservation_is_deleted(lab, tenant):
    def call(method, path, body=None):
        url = f"{lab.server.url}/api/v1{path}"
        return request(method, url, body, {"X-Auth-Token": lab.admin.token})[0]

    def offered():
        return lab.offering("FPGA:1&required=CUSTOM_FPGA_INTEL")

    wait_for(offered)
    (card,) = (d for d in call("GET", "/devices")["devices"] if "CUSTOM_FPGA_INTEL" in d["traits"])
    wanted = {"count": 1, "models": [card["model"]], "start": "in 7d", "duration": "3d"}
    reservation = call("POST", "/reservations", wanted)
    try:
        assert [reserved["device_uuid"] for reserved in reservation["cards"]] == [card["uuid"]]
        wait_for(lambda: not offered())
        refused = tenant.boot(FPGA)
        assert refused["status"] == "ERROR" and "No valid host" in refused["fault"]["message"]
        # Real Placement would refuse this claim an allocation, so it must ask for none.
        claim = call("POST", "/claims", {"models": [card["model"]], "duration": "1h"})
        call("DELETE", f"/claims/{claim['uuid']}")
    finally:
        call("DELETE", f"/reservations/{reservation['uuid']}")

    wait_for(offered)
    instance = tenant.boot(FPGA)
    assert instance["status"] == "ACTIVE"
    assert [arq["state"] for arq in tenant.arqs(instance)] == ["Bound"]
