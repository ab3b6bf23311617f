import pytest

from tests.support.cloud import CLAIMS
from tests.support.hardware import card

H100 = {"model_name": "NVIDIA H100 80GB HBM3", "memory_mib": 81559}
A100 = {"model_name": "NVIDIA A100-SXM4-40GB", "memory_mib": 40536}
T4 = {"model_name": "Tesla T4", "memory_mib": 15360}


def ask(cloud, **need):
    return cloud.admin.call("POST", CLAIMS, need)


def given(cloud, **need):
    """Claim, release again, and return the host with each card's model."""
    answer = ask(cloud, **need)
    assert answer.status_code == 201, answer.text
    claim = answer.json()
    cloud.admin.call("DELETE", f"{CLAIMS}/{claim['uuid']}")
    return claim["host"], *(entry["model"].split()[1][:4] for entry in claim["cards"])


def refusal(cloud, status=409, **need):
    answer = ask(cloud, **need)
    assert answer.status_code == status, answer.text
    return answer.json()["error"]["message"]


@pytest.fixture
def lab(cloud):
    cloud.add_host("a").send(*(card("a", bus, **H100) for bus in (1, 2)))
    cloud.add_host("b").send(
        *(card("b", bus, **facts) for bus, facts in enumerate((A100, A100, T4), 1)),
        card("b", 8, kind="CUSTOM_NIC", type="NIC", vendor="8086", model="XXV710"),
        card("b", 9, kind="VGPU", functions=(0, 1), **T4),
    )
    cloud.settle()
    cloud.admin.call("POST", "/api/v1/hosts/a/labels", {"set": {"rack": "r1"}}).raise_for_status()
    return cloud


def test_a_need_gets_the_smallest_cards_that_meet_it(lab):
    assert given(lab) == ("b", "T4")
    assert given(lab, count=2) == ("b", "A100", "A100")
    assert given(lab, min_memory="40G") == ("b", "A100")
    assert given(lab, min_memory="41 GB") == ("a", "H100")
    assert given(lab, models=["h100", "t4"]) == ("a", "H100")
    assert given(lab, models=["mi300x,A100"], vendor="NVIDIA") == ("b", "A100")
    assert given(lab, host="A") == given(lab, selector="rack=r1") == ("a", "H100")
    assert given(lab, count=3, mixed_models=True) == ("b", "T4", "A100", "A100")
    assert ask(lab, models=["xxv710"]).json()["cards"][0]["resource_class"] == "CUSTOM_NIC"


def test_a_need_takes_compute_cards_only_and_holds_them_in_placement(lab):
    claims = [ask(lab, key=str(n)).json() for n in range(5)]

    assert {entry["resource_class"] for claim in claims for entry in claim["cards"]} == {"PGPU"}
    assert refusal(lab) == "There is no room for 1 x any card. On 2 hosts: 0 free: 2 held."
    assert (claims[0]["profile"], claims[0]["need"]["count"]) == (None, 1)
    path = f"/resource_providers/{lab.hosts['b'].provider(3)}/allocations"
    assert set(lab.placement.call("GET", path)["allocations"]) == {claims[0]["uuid"]}
    assert ask(lab, key="0").json()["uuid"] == claims[0]["uuid"]
    assert "not the same" in refusal(lab, key="0", count=2)


def test_what_could_never_fit_is_refused_with_what_would(lab):
    assert refusal(lab, models=["a10"]) == (
        "1 x a10 can never fit. No card is called 'a10'. Did you mean a100? One host can give: "
        "2 x NVIDIA H100 80GB HBM3 (80G), 2 x NVIDIA A100-SXM4-40GB (40G), 1 x Tesla T4 (16G)."
    )
    assert "more than 2 of one model. Ask for 2, or allow mixed models." in refusal(lab, count=3)
    assert "Ask for 1, or for other cards." in refusal(lab, count=2, models=["t4"])
    assert "The largest such card has 80G." in refusal(lab, min_memory="96G")
    assert "only by nvidia" in refusal(lab, vendor="amd")
    assert "It could fit on a." in refusal(lab, models=["h100"], host="b")
    assert "No host has labels" in refusal(lab, selector="rack=r2")
    assert "do not match" in refusal(lab, selector="rack=r1", host="b")
    assert "did you mean 40G?" in refusal(lab, 400, min_memory="40")
    assert "leave the profile out" in refusal(lab, 400, profile="p", count=1)
    assert "from 1 to" in refusal(lab, 400, count=0)
