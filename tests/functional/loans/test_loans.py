"""Cards that are lent to a cluster, and recalled."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from msgspec.structs import replace

from accelyard.model.work import Poll
from accelyard.simulation.machine import H100, NVSWITCH
from tests.support.cloud import CLAIMS, Cloud, all_at_once, new_uuid
from tests.support.hardware import address
from tests.support.health import logged, observe_only
from tests.support.loans import LOANS, lend, lending_host, recall, recalled, shown, states
from tests.support.queue import ask, join, member, set_quota
from tests.support.reservations import PATIENT, claim, made, refusal, reserve
from tests.support.waiting import wait_for

PROVIDERS = "/resource_providers"


def allocations(cloud):
    cloud.settle()
    providers = [each["uuid"] for each in cloud.placement.call("GET", PROVIDERS)[PROVIDERS[1:]]]
    paths = (f"{PROVIDERS}/{uuid}/allocations" for uuid in providers)
    return [uuid for path in paths for uuid in cloud.placement.call("GET", path)["allocations"]]


def consumers(cloud):
    return len(allocations(cloud))


def test_a_card_goes_to_a_pod_and_then_to_a_vm_and_never_to_both(cloud):
    a, b = lending_host(cloud, "a", 2), lending_host(cloud, "b", 1)
    lending_host(cloud, "other", 4, cluster="production"), cloud.add_host("plain", gpus=4)

    loan = made(lend(cloud, 3, "Research", models=["t4"], key="k"))
    assert (loan["state"], loan["project_id"]) == ("lending", "cluster:research")
    assert made(lend(cloud, 3, models=["t4"], key="k"))["uuid"] == loan["uuid"]
    assert "not the same" in refusal(lend(cloud, 1, key="k"))
    assert consumers(cloud) == 3
    assert cloud.bind(cloud.request(), a.host, 1).status_code == 409
    assert "no room" in refusal(claim(cloud.admin, host="b"))
    assert cloud.admin.get(f"{CLAIMS}?all=true")["claims"][:-1] == []
    (holder,) = cloud.device(a.host)["holders"]
    assert (holder["kind"], holder["uuid"]) == ("loan", loan["uuid"])
    part = allocations(cloud)[0]
    assert "Recall that" in refusal(cloud.admin.call("DELETE", f"{CLAIMS}/{part}"))

    assert [order.kind for order in a.host.link.poll(Poll(()))] == ["watch"]
    a.host.work()
    assert not a.host.link.poll(Poll(())), "an agent is woken once for each change"
    a.say("lent"), b.say("lent"), a.say("lent", 1, pod="vision/train")
    assert states(cloud, loan) == {"a1": "in_use", "a2": "idle", "b1": "idle"}
    assert shown(cloud, loan)["state"] == "active"

    assert recalled(cloud, loan, count=1, host="A")["waiting_for"] == []
    assert [order.recall for order in a.hear().values()] == [False, True], "idle cards go first"
    a.say("closed", 2)
    assert consumers(cloud) == 3
    a.say("returned", 2)
    assert consumers(cloud) == 2 and list(a.hear()) == [1]
    cloud.boot(a.host, 2)

    back = recalled(cloud, loan)
    assert (back["state"], back["waiting_for"]) == ("recalling", ["vision/train"])
    assert not a.hear()[1].evict
    recalled(cloud, loan, cards=["a:0000:01:00.0"], evict=True), recalled(cloud, loan)
    assert a.hear()[1].evict and not b.hear()[1].evict
    a.say("returned", 1), b.say("returned")
    assert (shown(cloud, loan)["state"], consumers(cloud)) == ("ended", 0)
    assert cloud.admin.get(LOANS)["loans"] == []
    cloud.boot(a.host, 1)
    events = cloud.admin.get(f"/api/v1/events?subject={loan['uuid']}")["events"]
    assert sorted(event["action"][5:] for event in events) == [
        *("create", "end"),
        *["recall"] * 3,
        *["return"] * 3,
    ]


def test_silence_and_the_end_of_its_time_return_nothing(make_cloud, clock):
    cloud = make_cloud(alone=True)
    a = lending_host(cloud, "a", 2)
    gentle = made(lend(cloud, duration="1h"))
    firm = made(lend(cloud, duration="2h", evict_at_end=True))
    a.say("lent", pod="vision/train")
    assert "still reports" in refusal(recall(cloud, gentle, force=True))

    clock.advance(hours=3)
    assert "stopped reporting" in shown(cloud, gentle)["cards"][0]["problem"]
    said, a.cards = a.cards, {}
    assert [(order.recall, order.evict) for order in a.hear().values()] == [
        (True, False),
        (True, True),
    ]
    a.lending, lending = None, a.lending
    a.hear(), cloud.settle()
    assert [shown(cloud, loan)["held"] for loan in (gentle, firm)] == [1, 1]

    assert recalled(cloud, gentle, force=True)["state"] == "ended"
    a.lending, a.cards = lending, said
    a.hear()
    assert "has yet to get it back" in cloud.device(a.host)["reason"]
    assert claim(cloud.admin).status_code == 409
    a.say("returned", 1)
    assert made(claim(cloud.admin))["state"] == "active"


def test_a_card_that_a_pod_kept_after_a_forced_recall_is_cleaned_when_it_is_back(make_cloud, clock):
    cloud = make_cloud(alone=True)
    a = lending_host(cloud, "a", 1, config="[cleaning_PGPU]\nsteps = script\nscript = /bin/true")
    loan = made(lend(cloud))
    a.say("lent", pod="vision/train")
    clock.advance(hours=3)
    recalled(cloud, loan, force=True)
    a.hear(), a.host.work(), a.hear()
    assert cloud.device(a.host)["state"] == "in_use"

    a.say("returned", 1)
    assert cloud.device(a.host)["state"] == "pending_cleaning"
    a.host.work(), a.hear()
    assert made(claim(cloud.admin))["state"] == "active"


def test_a_loan_that_a_killed_server_was_making_is_soon_given_up(make_cloud, clock):
    cloud = make_cloud(PATIENT)
    lending_host(cloud, "a", 1)
    loan = made(lend(cloud))
    for undoing in (
        "DELETE FROM accelyard_lent_cards",
        "UPDATE accelyard_claims SET state = 'placing'",
        "UPDATE accelyard_loans SET started_at = NULL, created_at = '2001-01-01 00:00:00'",
    ):
        cloud.service.db.write(lambda conn, sql: conn.exec_driver_sql(sql).rowcount, undoing)
    cloud.settle()
    assert (shown(cloud, loan)["state"], consumers(cloud)) == ("placing", 1), "its claim is new"

    clock.advance(minutes=2)
    assert (shown(cloud, loan)["state"], consumers(cloud)) == ("failed", 0)
    made(lend(cloud))


def test_an_iommu_group_is_lent_and_recalled_whole_and_refusals_say_why(cloud):
    a = lending_host(cloud, "a", 4, groups=[(1, 2), (3, 4)])
    assert "Ask for 2 or 4" in refusal(lend(cloud, 3))
    assert "have 4 such cards" in refusal(lend(cloud, 6))
    assert "No card is called" in refusal(lend(cloud, models=["h100"]))
    assert "Did you mean" in refusal(lend(cloud, cluster="reserch"), 404)
    assert "needs a duration" in refusal(lend(cloud, evict_at_end=True), 400)
    assert lend(cloud, by=cloud.alpha).status_code == 403

    cloud.boot(a.host, 1)
    assert "go together with one that is not free" in refusal(lend(cloud, 4))
    loan = made(lend(cloud, 2))
    assert list(a.hear()) == [3, 4] and cloud.alpha.get(LOANS)["loans"] == []
    assert "Ask for 2" in refusal(recall(cloud, loan, count=1))
    assert "has no card" in refusal(recall(cloud, loan, cards=["a:0000:01:00.0"]), 404)
    recalled(cloud, loan, cards=["a:0000:03:00.0"])
    a.say("returned", 3)
    assert states(cloud, loan) == {"a3": "recalling", "a4": "recalling"}
    a.say("returned", 4)
    assert shown(cloud, loan)["state"] == "ended"

    a.lending = replace(a.lending, registered=False)
    a.hear()
    assert "no kubelet has accepted" in refusal(lend(cloud, 2))


def test_it_keeps_to_quotas_reservations_and_the_queue_and_takes_all_or_nothing(make_cloud):
    cloud = make_cloud(PATIENT)
    a = lending_host(cloud, "a", 3)
    set_quota(cloud, "cluster:research", cards=2, longest_s=7 * 86400)
    assert "quota" in refusal(lend(cloud, 3))
    assert a.hear() == {} and consumers(cloud) == 0
    assert cloud.admin.get("/api/v1/holds?all=true")["holds"] == []
    assert "lets a claim last" in refusal(lend(cloud, duration="8d"))

    promised = made(reserve(cloud.admin, 2))
    cloud.settle()
    assert "reserved for another project" in refusal(lend(cloud, 2))
    short = made(lend(cloud, 2, duration="2h"))
    recalled(cloud, short), a.say("returned")
    made(cloud.admin.call("DELETE", f"/api/v1/reservations/{promised['uuid']}"))
    cloud.settle()

    set_quota(cloud, "alpha", cards=8)
    person = member(cloud, "person")
    loan = made(lend(cloud))
    assert loan["expires_at"], "the quota's longest time ends it"
    waiter = join(person, count=3)
    assert "queue" in refusal(lend(cloud))
    recalled(cloud, loan), a.say("returned"), cloud.settle()
    assert person.get(f"{CLAIMS}/{waiter['uuid']}")["state"] == "active"
    assert "no room" in ask(person, 409)


def test_racing_loans_and_claims_never_share_a_card_or_leave_one_behind(cloud):
    drivers = [lending_host(cloud, name, 3) for name in "ab"]
    calls = [lambda: lend(cloud, 2)] * 3 + [lambda: claim(cloud.admin)] * 2
    answers = all_at_once(*calls)
    assert {answer.status_code for answer in answers} == {201, 409}
    won = [answer.json() for answer in answers if answer.status_code == 201]
    cards = [card["device_uuid"] for holder in won for card in holder["cards"]]
    assert len(cards) == len(set(cards)) == consumers(cloud)
    assert len(cards) == sum(device["allocated"]["slots"] for device in cloud.devices())
    lent = sum(holder.get("held", 0) for holder in won)
    assert sum(len(driver.hear()) for driver in drivers) == lent


def test_a_loan_of_another_replica_waits_its_turn(cloud, database_url, monkeypatch):
    monkeypatch.setattr("accelyard.conductor.loans.turns.LEASE_S", 600)
    lending_host(cloud, "a", 3)
    reached, resume = threading.Event(), threading.Event()

    def hang_once(call):
        if call.startswith("PUT /allocations/") and not reached.is_set():
            reached.set(), resume.wait(60)

    cloud.placement.before_call = hang_once
    replica = Cloud(cloud.folder, database_url, cloud.placement, cloud.nova, "")
    with closing(replica), ThreadPoolExecutor(2) as pool:
        first = pool.submit(lend, cloud, 2)
        assert reached.wait(60)
        with monkeypatch.context() as impatient:
            impatient.setattr("accelyard.conductor.loans.turns.WAIT_S", 0)
            for busy in (lend(cloud), lend(replica)):
                assert (busy.status_code, busy.headers["Retry-After"]) == (503, "1")
        monkeypatch.setattr("accelyard.conductor.loans.turns.WAIT_S", 600)
        second = pool.submit(lend, replica, 2)
        wait_for(lambda: len(cloud.admin.get(f"{LOANS}?all=true")["loans"]) == 3, 60)
        resume.set()
        assert made(first.result())["held"] == 2
        assert "1 can be lent now" in refusal(second.result())
    assert len(cloud.sql("SELECT id FROM accelyard_claims")) == 2, "the second tried no card"


def test_an_nvswitch_host_lends_all_its_cards_or_none(cloud):
    a = lending_host(cloud, "a", 0)
    for bus in range(1, 5):
        a.host.machine.plug(address(bus), H100, driver="vfio-pci")
    a.host.machine.plug(address(20), NVSWITCH, driver="vfio-pci")
    a.hear(), cloud.settle()
    assert "Ask for 4" in refusal(lend(cloud, 2))
    loan = made(lend(cloud, 4))
    cloud.settle()
    assert [order.linked_set for order in a.hear().values()] == [1] * 4
    assert cloud.placement.inventories(a.host.deployable()) == {"CUSTOM_WHOLE_SET_OF_4": (1, 1)}
    recalled(cloud, loan, cards=["a:02:00.0"]), a.say("returned"), cloud.settle()
    assert cloud.placement.inventories(a.host.deployable()) == {"CUSTOM_WHOLE_SET_OF_4": (1, 0)}


def test_an_agent_is_told_only_of_checked_cards_and_a_drain_recalls_them(make_cloud):
    cloud = make_cloud(alone=True)
    a = lending_host(cloud, "a", 3)
    held = made(claim(cloud.admin, 3))
    a.host.machine.start_guest(new_uuid(), address(1))
    cloud.agents_listen = False
    made(cloud.admin.call("DELETE", f"{CLAIMS}/{held['uuid']}"))
    loan = made(lend(cloud, 3))
    assert set(states(cloud, loan).values()) == {"waiting"}
    recalled(cloud, loan, cards=["a:0000:03:00.0"])
    a.host.work()
    assert list(a.hear()) == [2]
    assert states(cloud, loan) == {"a1": "failed", "a2": "lending", "a3": "returned"}

    a.host.work()
    drain = made(cloud.admin.call("POST", "/api/v1/hosts/a/drain", {}))
    assert ("loan", loan["uuid"]) in [(each["kind"], each["uuid"]) for each in drain["left"]]
    cloud.settle(), a.host.work()
    assert a.orders[2].recall and not a.orders[2].evict
    a.say("returned", 2), a.host.work(), cloud.settle()
    assert shown(cloud, loan)["state"] == "ended"
    left = made(cloud.admin.call("POST", "/api/v1/hosts/a/drain", {}))["left"]
    assert [each["kind"] for each in left] == ["unmanaged"]


def test_a_card_that_fails_its_check_leaves_the_loan_before_any_job_has_run(make_cloud):
    cloud = make_cloud(alone=True)
    a = lending_host(cloud, "a", 1)
    held = made(claim(cloud.admin))
    a.host.machine.start_guest(new_uuid(), address(1))
    cloud.agents_listen = False
    made(cloud.admin.call("DELETE", f"{CLAIMS}/{held['uuid']}"))
    loan = made(lend(cloud))
    a.host.start_work()
    wait_for(lambda: states(cloud, loan) != {"a1": "waiting"})

    def summary(view):
        cards = [(card["state"], card["problem"]) for card in view["cards"]]
        return view["state"], view["reason"], view["held"], cards

    state, reason, count, cards = at_once = summary(shown(cloud, loan))
    assert (state, count, cards) == ("failed", 0, [("failed", reason)]) and reason
    assert summary(recalled(cloud, loan)) == at_once
    cloud.settle()
    assert summary(shown(cloud, loan)) == at_once


def test_a_fault_recalls_its_card_and_a_quarantine_only_withholds_one(make_cloud):
    cloud = make_cloud(alone=True)
    a = lending_host(cloud, "a", 3)
    loan = made(lend(cloud, 3))
    a.say("lent", pod="vision/train")
    device = cloud.device(a.host, 2)["uuid"]
    made(cloud.admin.call("POST", f"/api/v1/devices/{device}/quarantine", {"reason": "noisy"}))
    observe_only(a.host, logged("xid.48"))
    a.hear(), cloud.settle()

    wanted = [(order.recall, order.evict, order.withheld) for order in a.hear().values()]
    assert wanted == [(True, False, True), (False, False, True), (False, False, False)]
    assert all(order.acknowledged for order in a.orders.values())
    assert shown(cloud, loan)["waiting_for"] == ["vision/train"]


def test_refusals_do_not_pile_up(make_cloud):
    cloud = make_cloud(alone=True)
    lending_host(cloud, "a", 1)
    for count in range(2, 25):
        refusal(lend(cloud, count))
    kept = cloud.admin.get(f"{LOANS}?all=true")["loans"]
    assert [loan["need"]["count"] for loan in kept] == list(range(5, 25))
