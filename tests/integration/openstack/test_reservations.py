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
    # It is for the VM's own project, whose image an earlier test may have left on the card.
    wanted = {"models": ["arria10"], "project_id": tenant.client.project_id, "new_project": True}
    when = {"count": 1, "start": "in 7d", "duration": "3d"}
    reservation = call("POST", "/reservations", wanted | when)
    try:
        assert [reserved["device_uuid"] for reserved in reservation["cards"]] == [card["uuid"]]
        wait_for(lambda: not offered())
        refused = tenant.boot(FPGA)
        assert refused["status"] == "ERROR" and "No valid host" in refused["fault"]["message"]
        # Real Placement would refuse this claim an allocation, so it must ask for none.
        claim = call("POST", "/claims", {"models": ["arria10"], "duration": "1h"})
        call("DELETE", f"/claims/{claim['uuid']}")
    finally:
        call("DELETE", f"/reservations/{reservation['uuid']}")

    wait_for(offered)
    instance = tenant.boot(FPGA)
    assert instance["status"] == "ACTIVE"
    assert [arq["state"] for arq in tenant.arqs(instance)] == ["Bound"]
