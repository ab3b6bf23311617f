"""Real processes, killed with SIGKILL at each step. `host` is the agent together with its tool."""

import os
import signal
from contextlib import closing
from functools import partial

import pytest

from accelyard.simulation import cards, drives, mig, sriov
from accelyard.simulation.images import gbs
from accelyard.simulation.machine import H100
from tests.support.cloud import Cloud, new_uuid
from tests.support.fpga import OLD, ask_to_program, shown, trait, upload
from tests.support.hardware import DRIVE, address, drive_config
from tests.support.layouts import CARD, NIC_DRIVER, ask, install_nvidia_smi, layout
from tests.support.neighbours import FakeNova
from tests.support.waiting import free_port, wait_for
from tests.support.web import Web

VICTIMS = ("agent", "host", "server")


class Rig(Cloud):
    def __init__(self, commands, folder, database_url, nova, web):
        self._commands, self.web, self.due = commands, web, set()
        self.url = f"http://127.0.0.1:{free_port()}"
        allowed = f"[images]\nallowed_url_prefixes = {web.url}"
        super().__init__(folder, database_url, None, nova, allowed)

    def start(self):
        options = ("--config-file", self.config_file, "--state-dir", self.folder)
        self.server = self._commands.start("serve", "--port", self.url.split(":")[2], *options)
        assert self.server.url

    def answer_checks(self):
        """Its agent is a real process, which answers by itself."""

    def user(self, *_, **__):
        return self.admin

    def start_agent(self):
        self.agent = self._commands.start(
            *("agent", "--server", self.url, "--join-token-file", self.folder / "join-token"),
            *("--config-file", self.host.folder / "agent.conf", "--state-dir", self.host.folder),
            *("--root", self.host.machine.root),
        )

    def crash(self, victim):
        """Kills it, and starts it again."""
        (self.server if victim == "server" else self.agent).kill()
        if victim == "host" and (tool := self.host.tools.at_gate()):
            os.kill(tool, signal.SIGKILL)
        self.start() if victim == "server" else self.start_agent()

    def crash_at_gate(self, victim):
        wait_for(self.host.tools.at_gate)
        self.crash(victim)
        if victim == "agent":  # Nothing may touch the card while the orphan does.
            wait_for(lambda: "is still running" in self.note())
        if victim != "host":
            assert "Bound" not in [arq["state"] for arq in self.arqs()]
        self.host.tools.open_gate()

    def crash_before_the_result_is_delivered(self, victim):
        wait_for(self.host.tools.at_gate)
        done = self.agent.output.count("is done")
        self.server.kill()
        self.host.tools.open_gate()
        wait_for(lambda: self.agent.output.count("is done") > done)
        if victim != "server":
            self.crash(victim)
        self.start()

    def note(self):
        return " ".join(work["note"] or "" for work in self.device(self.host)["work"])

    def outcome(self, arq):
        wait_for(lambda: self.state(arq["uuid"]) != "BindStarted", seconds=60)
        assert self.device(self.host)["work"] == []
        state = self.state(arq["uuid"])
        self.due.add((arq["uuid"], "completed" if state == "Bound" else "failed"))
        return state

    def assert_nova_gets_the_same_events(self):
        """Once, at the end: after a crash, events wait for the dead server's lease to lapse."""
        wait_for(
            lambda: {(event["tag"], event["status"]) for event in self.nova.events} == self.due
        )


@pytest.fixture
def rig(commands, tmp_path, database_url):
    with closing(FakeNova()) as nova, closing(Web()) as web:
        yield Rig(commands, tmp_path, database_url, nova, web)


def set_up(rig, config, plug):
    host = rig.host = rig.add_host(config=config)
    host.tools.install()
    plugged = plug(host.machine, address(1))
    rig.start_agent()
    wait_for(rig.devices)
    return host, plugged


@pytest.mark.parametrize("victim", VICTIMS)
def test_programming_ends_in_a_true_state_after_a_kill_at_any_step(rig, victim):
    host, _ = set_up(rig, "enabled_drivers = intel_fpga_driver", cards.intel_fpga)

    def idle_with(function):
        wait_for(lambda: rig.device(host)["state"] == "available", seconds=60)
        assert shown(host.machine) == function
        wait_for(lambda: trait(function) in rig.device(host)["traits"], seconds=20)

    rig.web.pages["/image"] = (200, {"Content-Length": len(gbs(OLD))}, gbs(OLD))
    rig.web.hold_request = 2  # The first only looks.
    assert ask_to_program(rig, host, f"{rig.web.url}/image").status_code == 202
    wait_for(lambda: len(rig.web.asked) == 2)
    rig.crash(victim)
    rig.web.resume.set()
    idle_with(OLD)

    # The step, the tool's plans, and whether the write succeeds: as a rule, and if it dies too.
    for step, plans, succeeds in [
        ("before the agent hears", ["work"], (True, True)),
        ("before the write", ["gate work"], (True, False)),
        ("during the write", ["spoil gate work"], (True, False)),
        ("after the write", ["work gate"], (True, True)),
        ("during the rollback", ["spoil fail", "gate work"], (False, False)),
        ("with the result in hand", ["gate work"], (True, True)),
    ]:
        before, function = shown(host.machine), new_uuid()
        bitstream = {"resources:FPGA": "1", "accel:bitstream_id": upload(rig.admin, gbs(function))}
        rig.add_profile(profile := step.replace(" ", "-"), bitstream)
        host.tools.plan("fpgaconf", *plans)
        writes = len(host.tools.changes())

        if step == "before the agent hears":
            rig.agent.kill()
            arq = rig.boot(host, profile=profile)
            if victim == "server":
                rig.crash(victim)
            rig.start_agent()
        elif step == "with the result in hand":
            arq = rig.boot(host, profile=profile)
            rig.crash_before_the_result_is_delivered(victim)
        else:
            arq = rig.boot(host, profile=profile)
            rig.crash_at_gate(victim)

        written = succeeds[victim == "host"]
        assert rig.outcome(arq) == ("Bound" if written else "BindFailed"), step
        assert not written or len(host.tools.changes()) == writes + 1, step
        rig.release(arq)
        idle_with(function if written else before)
    rig.assert_nova_gets_the_same_events()


@pytest.mark.parametrize("victim", VICTIMS)
def test_no_dirty_drive_is_bound_after_a_kill_at_any_step(rig, victim):
    host, node = set_up(rig, drive_config(clear_action="zero"), drives.plug)
    holder = rig.boot(host, profile=DRIVE)
    assert rig.outcome(holder) == "Bound"
    for step, plan in [
        ("before the agent hears", "work"),
        ("while a guest has it", "work"),
        ("before the erase", "gate work"),
        ("during the erase", "spoil gate work"),
        ("after the erase", "work gate"),
        ("with the result in hand", "gate work"),
    ]:
        node.write_bytes(b"s" * drives.CAPACITY)
        host.tools.plan("blkdiscard", plan)
        if step == "before the agent hears":
            rig.agent.kill()
        elif step == "while a guest has it":
            rig.agent.kill()  # If it reported the guest before the bind, that would be refused.
            host.machine.start_guest(guest := holder["instance_uuid"], address(1))

        rig.release(holder)
        holder = rig.boot(host, profile=DRIVE)
        assert holder["state"] == "BindStarted", step
        if step == "before the agent hears":
            if victim == "server":
                rig.crash(victim)
            rig.start_agent()
        elif step == "while a guest has it":
            rig.start_agent()
            wait_for(lambda: "the guest" in rig.note())
            rig.crash(victim)
            host.machine.stop_guest(guest)
        elif step == "with the result in hand":
            rig.crash_before_the_result_is_delivered(victim)
        else:
            rig.crash_at_gate(victim)

        assert (rig.outcome(holder), any(node.read_bytes())) == ("Bound", False), step
    rig.assert_nova_gets_the_same_events()


def test_a_reshape_leaves_a_true_inventory_after_a_kill_of_either_side_at_any_step(rig):
    host, _ = set_up(rig, NIC_DRIVER, partial(cards.nic, card=cards.XXV710, ports=1))

    def crash_each_side():
        """The tool stays at its gate while the server and the agent die, and then dies too."""
        tool = wait_for(host.tools.at_gate)
        rig.crash("server")
        rig.crash("agent")
        wait_for(lambda: "is still running" in rig.note())
        assert rig.device(host)["state"] == "reshaping"
        os.kill(tool, signal.SIGKILL)
        host.tools.open_gate()

    # A count is changed by two writes: first 0, and then the new one.
    for count, (step, plans, succeeds) in enumerate(
        [
            ("before the agent hears", [], True),
            ("before the first write", ["gate"], True),
            ("between the writes", ["work", "gate"], True),
            ("after the last write", ["work", "work gate"], True),
            ("during the rollback", ["work", "fail", "gate"], False),
            ("with the result in hand", ["work", "gate work"], True),
        ],
        2,
    ):
        before = sriov.count(host.machine, CARD)
        host.tools.plan("tee", *plans)
        if step == "before the agent hears":
            rig.agent.kill()
        assert ask(rig, host, vfs=count).status_code == 202
        if step == "before the agent hears":
            rig.crash("server")
            rig.start_agent()
        elif step == "with the result in hand":
            rig.crash_before_the_result_is_delivered("agent")
        else:
            crash_each_side()

        wait_for(lambda: layout(rig, host)["state"] == "applied", seconds=60)
        shown, device = layout(rig, host), rig.device(host)
        true_count = count if succeeds else before
        assert sriov.count(host.machine, CARD) == true_count, step
        assert shown["current"] == shown["wanted"] == {"vfs": true_count}, step
        assert (device["state"], device["slots"]) == ("available", true_count), step
        assert bool(shown["failure"]) != succeeds, step


def test_a_mig_card_is_cut_and_made_whole_through_a_kill_after_each_of_the_tools_commands(rig):
    host = rig.host = rig.add_host()
    install_nvidia_smi(host)
    cards.nvidia(host.machine, CARD, H100)
    rig.start_agent()
    wait_for(rig.devices)

    # What is asked for, what the card then has, and each command that dies with the agent.
    for wanted, starts, steps in [
        ({"mig": ["3g.40gb"] * 2}, [0, 4], {"-mig 1": "work", "-cgi": "spoil", "-cci": "work"}),
        ({"whole": True}, [], {"-dci": "work", "-dgi": "work", "-mig 0": "work"}),
    ]:
        host.tools.plan("nvidia-smi", *(f"{plan} gate" for plan in steps.values()))
        assert ask(rig, host, **wanted).status_code == 202
        for command in steps:
            tool = wait_for(host.tools.at_gate, seconds=60)
            assert command in host.tools.changes()[-1]
            assert rig.device(host)["state"] == "reshaping", command
            rig.agent.kill()
            os.kill(tool, signal.SIGKILL)
            host.tools.open_gate()
            rig.start_agent()

        wait_for(lambda: layout(rig, host)["state"] == "applied", seconds=60)
        gpu, device = mig.Gpu(host.machine, CARD), rig.device(host)
        assert (gpu.state.enabled, [made.start for made in gpu.layout]) == (bool(starts), starts)
        assert sorted(part["start"] for part in device["partitions"]) == starts
        assert (device["state"], device["slots"]) == ("available", len(starts) or 1)
        assert layout(rig, host)["failure"] is None
