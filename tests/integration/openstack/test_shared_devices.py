"""Real Nova and Placement, with one device on the network that both hosts reach."""

from oslab.layout import HOSTS
from tests.support.appliance import CRYPTO, PROVIDER
from tests.support.waiting import wait_for

SLOT = {f"resources:{CRYPTO}": "1"}


def test_vms_on_two_hosts_take_its_slots_until_they_run_out_and_no_more(lab, tenant):
    wait_for(lambda: lab.offering(f"{CRYPTO}:3") == [PROVIDER])
    apart = tenant.apart()

    booted = [
        tenant.boot(SLOT, avoiding=apart),
        tenant.boot(SLOT, avoiding=apart),
        tenant.boot(SLOT),
    ]
    refused = tenant.boot(SLOT)

    assert [instance["status"] for instance in booted] == ["ACTIVE"] * 3
    arqs = [arq for instance in booted for arq in tenant.arqs(instance)]
    assert {arq["hostname"] for arq in arqs} == set(HOSTS)
    assert sorted(arq["attach_handle_info"]["slot"] for arq in arqs) == ["0", "1", "2"]
    assert {arq["attach_handle_info"]["endpoint"] for arq in arqs} == {lab.appliance.endpoint}
    assert (refused["status"], tenant.arqs(refused)) == ("ERROR", [])
    assert "No valid host" in refused["fault"]["message"]

    tenant.delete(booted[0])
    wait_for(lambda: lab.offering(f"{CRYPTO}:1") == [PROVIDER])
    with_card = tenant.boot(
        SLOT, beside={"resources:FPGA": "1", "trait:CUSTOM_FAKE_DEVICE": "required"}
    )
    assert with_card["status"] == "ACTIVE", with_card.get("fault")
    assert {arq["attach_handle_type"] for arq in tenant.arqs(with_card)} == {"SHARED", "TEST_PCI"}
