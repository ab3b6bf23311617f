"""Real Nova and Placement, with a host that offers two pairs of linked cards whole."""

from tests.support.waiting import wait_for

PAIR = "CUSTOM_WHOLE_SET_OF_2"


def test_nova_gives_each_vm_one_whole_set_until_there_is_none(lab, tenant):
    wait_for(lambda: len(lab.offering(f"{PAIR}:1")) == 2)

    *booted, refused = (tenant.boot({f"resources:{PAIR}": "1"}) for _ in range(3))

    assert [instance["status"] for instance in booted] == ["ACTIVE"] * 2
    buses = [sorted(a["attach_handle_info"]["bus"] for a in tenant.arqs(vm)) for vm in booted]
    assert sorted(buses) == [["04", "06"], ["05", "07"]]
    assert "No valid host" in refused["fault"]["message"]
    tenant.delete(booted[0])
    wait_for(lambda: len(lab.offering(f"{PAIR}:1")) == 1)
