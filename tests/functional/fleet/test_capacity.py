import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from accelyard.simulation import drives
from tests.support.cloud import new_uuid
from tests.support.hardware import DRIVE, address, card, drive_config
from tests.support.pages import Visitor

TRAITS = ["CUSTOM_A", "CUSTOM_B"]
cards = st.tuples(
    st.integers(1, 4),
    st.sets(st.sampled_from(TRAITS)),
    st.sampled_from([None, 0, 1]),
    st.sampled_from(["idle", "idle", "idle", "held", "quarantined", "unhealthy"]),
)
fleets = st.lists(st.lists(cards, min_size=1, max_size=4), min_size=1, max_size=3)
bitstream_requests = st.dictionaries(
    st.sampled_from(TRAITS), st.sampled_from(["required", "forbidden"]), max_size=1
)


def capacity(cloud, profile, by=None):
    return (by or cloud.admin).get(f"/api/v1/capacity/{profile}")


def test_capacity_is_the_number_of_claims_that_then_succeed(make_cloud):
    cloud, numbers, answers = make_cloud(alone=True), itertools.count(), []

    @settings(max_examples=25)
    @given(fleets, st.integers(1, 3), bitstream_requests)
    def check(fleet, amount, traits):
        kind = f"CUSTOM_K{next(numbers)}"
        for index, plan in enumerate(fleet):
            host = cloud.add_host(name := f"{kind}-{index}")
            host.send(
                *(
                    card(
                        name,
                        bus,
                        functions=range(size),
                        kind=kind,
                        traits=has,
                        numa_node=node,
                        healthy=state != "unhealthy",
                    )
                    for bus, (size, has, node, state) in enumerate(plan, 1)
                )
            )
            for bus, (*_, state) in enumerate(plan, 1):
                if state == "held":
                    cloud.boot(host, bus, profile=kind)
                elif state == "quarantined":
                    cloud.set_status(host, "disable", bus)
        group = {f"resources:{kind}": amount} | {f"trait:{k}": v for k, v in traits.items()}
        cloud.add_profile(profile := f"p-{kind}", group)

        answers.append(fits := capacity(cloud, profile)["fits"])

        outcomes = [cloud.claim(profile).status_code for _ in range(fits + 1)]
        assert outcomes == [201] * fits + [409]
        assert capacity(cloud, profile)["fits"] == 0

    check()
    assert len(set(answers)) > 3


def test_all_groups_are_on_one_host_and_each_rejected_host_has_its_reason(cloud):
    hosts = {name: cloud.add_host(name) for name in ("ok", "lone", "other", "busy", "out", "stale")}
    for name, host in hosts.items():
        traits = [] if name == "other" else ["CUSTOM_A"]
        host.send(*(card(name, bus, traits=traits) for bus in range(1, 2 if name == "lone" else 4)))
    for bus in (1, 2):
        cloud.boot(hosts["busy"], bus)
    cloud.admin.call("POST", "/api/v1/hosts/out/quarantine", {"reason": "fan"})
    hosts["stale"].send(error="it broke")
    cloud.add_profile("two", *[{"resources:PGPU": "1", "trait:CUSTOM_A": "required"}] * 2)

    for name in ("gone", "new"):
        hosts[name] = cloud.add_host(name, root=name == "gone")
        hosts[name].send(*(card(name, bus, traits=["CUSTOM_A"]) for bus in (1, 2)))
    hosts["gone"].send()
    cloud.add_host("hot").send(
        *(card("hot", bus, traits=["CUSTOM_A"], healthy=False) for bus in (1, 2))
    )
    cloud.settle()

    answer = capacity(cloud, "two")

    assert {host["host"]: host["fits"] or host["reason"] for host in answer["hosts"]} == {
        "ok": 1,
        "lone": "it has too few such devices, even when all are free",
        "other": "no such trait: CUSTOM_A",
        "busy": "1 free: 2 held",
        "out": "0 free: 3 quarantined",
        "hot": "0 free: 2 unhealthy",
        "stale": "0 free: 3 stale",
        "gone": "0 free: 2 missing",
        "new": "0 free: 2 not in Placement",
    }
    assert [host["host"] for host in answer["hosts"] if not host["suitable"]] == ["other"]
    assert (answer["fits"], answer["notes"]) == (
        1,
        ["This counts accelerators only, not CPU or RAM."],
    )
    assert capacity(cloud, "two", cloud.user("reader")) == answer | {"hosts": None}


def test_a_drive_that_is_being_cleaned_is_no_capacity(cloud):
    host = cloud.add_host(config=drive_config())
    drives.plug(host.machine, address(1))
    host.report()
    cloud.release(cloud.boot(host, profile=DRIVE))
    assert capacity(cloud, DRIVE)["hosts"][0]["reason"] == "0 free: 1 cleaning"


def test_a_profile_that_can_never_fit_is_made_with_the_remedy(cloud):
    cloud.add_host(gpus=2)
    for group, advice in [
        ({"resources:PGPU": 2}, "Split it into 2 groups of PGPU=1."),
        ({"resources:PGPU": 1, "trait:CUSTOM_NVIDIA_1EB9": "required"}, "mean CUSTOM_NVIDIA_1EB8?"),
        ({"resources:VGPU": 1}, "No device offers VGPU. Did you mean PGPU?"),
        ({"resources:PGPU": 1, "resources:FPGA": 1}, "give each class a group."),
        ({"resources:PGPU": 1, "accel:bitstream_id": new_uuid()}, "cannot program a bitstream."),
    ]:
        name = f"p{new_uuid()}"
        made = cloud.admin.call("POST", "/api/v1/profiles", {"name": name, "groups": [group]})
        (warning,) = made.json()["warnings"]
        assert warning.endswith(advice)
        assert (capacity(cloud, name)["fits"], capacity(cloud, name)["notes"][0]) == (0, warning)


def test_a_tenant_sees_the_fleet_added_up(cloud):
    host = cloud.add_host(gpus=3)
    cloud.boot(host)
    cloud.set_status(host, "disable", 2)
    (model,) = cloud.user("reader", "beta").get("/api/v1/capacity")["models"]
    counts = {"total": 3, "free": 1, "held": 1, "out_of_service": 1, "slots": 3, "free_slots": 1}
    counts |= {"held_share": 1, "free_partitions": {}}
    assert model == {"platform": "agent", "model": "Tesla T4", **counts}


def test_the_page_lists_busy_hosts_before_unsuitable_ones_whatever_their_reasons_say(make_cloud):
    cloud = make_cloud(alone=True)
    cloud.add_host("a").send(card("a", traits=["CUSTOM_SLOW"]))
    cloud.add_host("b").send(card("b"))
    cloud.add_profile("fast", {"resources:PGPU": "1", "trait:CUSTOM_SLOW": "forbidden"})
    assert cloud.claim("fast").status_code == 201
    cloud.settle()

    page = Visitor(cloud.url, token=cloud.token("admin")).read("profiles/fast")

    reasons = [row[0] for row in page.rows("Hosts")]
    assert reasons == ["0 free: 1 held", "forbidden trait: CUSTOM_SLOW"]
