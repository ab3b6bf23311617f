"""Many loans at once, against VMs and pods, while the agents and the server are killed."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic, sleep

from oslab.client import ApiError
from tests.integration.lending import users
from tests.integration.lending.fleet import MOVING, PATIENCE_S, STAYING
from tests.integration.lending.users import Pod
from tests.support.waiting import wait_for

ROUNDS = int(os.environ.get("ROUNDS", 500))
MINUTES = float(os.environ.get("MINUTES", 60))
SEED = int(os.environ.get("SEED", 1))
KILLS = ("server", STAYING, "server", MOVING, "server", STAYING, MOVING, STAYING, MOVING)
# Together with the VMs, they often want more cards than the hosts have.
LENDERS = (MOVING,) * 2 + (STAYING,) * 5
MOST_CARDS = {MOVING: 1, STAYING: 7}
POD_MAKERS, VM_MAKERS = 5, 2


class Race:
    def __init__(self, fleet):
        self.fleet, self.count, self.counts = fleet, fleet.checker.count, fleet.checker.counts
        self.over = threading.Event()
        self._listing, self._listed_at, self._states = threading.Lock(), 0, {}
        self.flavor = users.flavor(fleet)

    def repeat(self, seed, act, *args):
        dice = random.Random(f"{SEED}-{seed}")
        try:
            while not self.over.is_set():
                act(dice, *args)
        finally:
            self.over.set()

    def lend(self, dice, host):
        """A round is one card, lent and back. Some are recalled before they reach the cluster."""
        count = dice.randint(1, MOST_CARDS[host])
        try:
            # If its answer is lost in a kill, the loan must end by itself.
            new = {"cluster": "lab", "count": count, "host": host, "duration": "90s"}
            loan = self.fleet.call_once("POST", "/loans", new)
        except ApiError as error:
            assert error.status in (0, 409, 503), error
            self.count("loans refused" if error.status else "loans unanswered")
            self.over.wait(dice.uniform(0, 2))
            return
        if dice.random() < 0.8:
            self.wait(loan, "active", "recalling", "ended")
            sleep(dice.uniform(0, 2))
        self.fleet.recall(loan, evict=dice.random() < 0.3)
        self.wait(loan, "ended")
        self.count("loans")
        self.count("rounds", count)
        self.count(f"rounds on {host}", count)
        if self.counts["rounds"] >= ROUNDS:
            self.over.set()

    def wait(self, loan, *states):
        """One listing serves all who wait, and leaves out the loans that have ended."""
        since = monotonic()

        def reached():
            with self._listing:
                if monotonic() > self._listed_at + 1:
                    began, loans = monotonic(), self.fleet.call("GET", "/loans")["loans"]
                    self._listed_at, self._states = began, {e["uuid"]: e["state"] for e in loans}
                return self._listed_at > since and self._states.get(loan["uuid"], "ended") in states

        wait_for(reached, PATIENCE_S)

    def run_pod(self, dice):
        pod = Pod(
            self.fleet,
            dice.choice(["true", "true", 'device.attributes["accelyard.io"].shortModel == "h100"']),
        )
        with suppress(AssertionError):
            wait_for(lambda: sleep(1) or pod.node(), dice.uniform(1, 12))
        if not pod.node():
            pod.delete()
            return
        sleep(dice.choice([0, 0, 2]))  # The kubelet is late.
        with pod.running() as card:
            self.count("pods" if card else "pods refused")
            end = monotonic() + dice.uniform(0, 4)
            while card and monotonic() < end and not pod.is_evicted():
                sleep(1)
            if pod.is_evicted():
                self.count("pods evicted")
            elif card and dice.random() < 0.2:
                pod.delete()  # By force: its process goes on for a while.
                self.count("pods deleted by force")
                sleep(2)

    def run_vm(self, dice):
        with users.vm(self.fleet, self.flavor, dice.choice([MOVING, STAYING])) as card:
            self.count("VMs" if card else "VMs refused")
            self.over.wait(dice.uniform(2, 10))

    def kill(self):
        for number, victim in enumerate(KILLS, 1):
            while self.counts["rounds"] < ROUNDS * number / (len(KILLS) + 3):
                if self.over.wait(0.2):
                    return
            if victim == "server":
                self.fleet.server.kill()
                self.fleet.start_server()
            else:
                self.fleet.hosts[victim].agent.kill()
                self.fleet.hosts[victim].start()
            self.count("kills")


def test_no_card_has_two_users_and_none_is_stranded(fleet):
    race, began = Race(fleet), monotonic()
    acts = [(race.lend, host) for host in LENDERS]
    acts += [(race.run_pod,)] * POD_MAKERS + [(race.run_vm,)] * VM_MAKERS
    with ThreadPoolExecutor(len(acts) + 1) as pool:
        tasks = [pool.submit(race.repeat, seed, *act) for seed, act in enumerate(acts)]
        tasks.append(pool.submit(race.kill))
        while not race.over.wait(30):
            print(f"{monotonic() - began:.0f} s: {dict(race.counts)}", flush=True)
            if monotonic() - began > MINUTES * 60:
                race.over.set()
    for task in tasks:
        task.result()
    print(f"In {monotonic() - began:.0f} s: {dict(race.counts)}")

    assert fleet.checker.faults == []
    fleet.wait_until_all_are_home()
    assert fleet.call("GET", "/doctor")["findings"] == []
    assert race.counts["rounds"] >= ROUNDS and race.counts["kills"] == len(KILLS)
    assert min(race.counts["pods"], race.counts["VMs"]) >= ROUNDS / 50
