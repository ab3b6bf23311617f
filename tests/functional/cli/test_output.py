"""What commands print: for eval, into pipes and files, and on a narrow terminal."""

import json
import os
import pty
import subprocess
from contextlib import suppress
from datetime import datetime

import pytest

from accelyard.model.hardware.parts import PARTITION_CLASS
from accelyard.simulation import cards
from accelyard.simulation.machine import T4, Machine
from accelyard.store import tables
from tests.support.commands import PROGRAM
from tests.support.hardware import address, card
from tests.support.waiting import closed_port

VARIABLES = ("CUDA", "ROCR", "HIP", "ASCEND_RT")


@pytest.fixture
def cloud(make_cloud, monkeypatch):
    cloud = make_cloud(alone=True)
    monkeypatch.setenv("ACCELYARD_URL", cloud.url)
    monkeypatch.setenv("ACCELYARD_TOKEN", cloud.admin.headers["X-Auth-Token"])
    return cloud


def shell(script, *args):
    env = {name: value for name, value in os.environ.items() if "_VISIBLE_" not in name}
    words = ["sh", "-c", script, PROGRAM, *args]
    return subprocess.run(words, capture_output=True, text=True, env=env)


def test_a_failure_under_eval_fails_and_hides_every_card(cloud, commands, monkeypatch):
    def check(code, *words):
        printed = commands.run("claim", *words).stdout
        stopped = shell('set -e; eval "$1"; echo went on', printed)
        assert (stopped.returncode, stopped.stdout) == (code, ""), words
        shown = " ".join(f"[${{{name}_VISIBLE_DEVICES-all}}]" for name in VARIABLES)
        for quote in ('"', ""):
            seen = shell(
                f'eval {quote}$1{quote}; echo "{shown} [$HABANA_VISIBLE_MODULES]"', printed
            )
            assert seen.stdout == "[] [] [-1] [-1] [-1]\n", words

    cloud.add_profile("gpu", {"resources:PGPU": "1"})
    check(5, "create", "gpu", "--print", "env")
    check(2, "create", "gpu", "--four", "4h", "--print=ENV")
    monkeypatch.setenv("ACCELYARD_URL", f"http://127.0.0.1:{closed_port()}")
    check(6, "show", "3f2a9c1e", "--print", "env")


def test_each_vendor_gets_its_variable_with_the_ids_that_its_runtime_takes(cloud, commands):
    ids = [
        ("10de", ["GPU-1"]),
        ("1002", ["4", "5"]),
        ("1002", ["GPU-00ab"]),
        ("19e5", ["10"]),
        ("19e5", ["9"]),
        ("1da3", ["6"]),
    ]
    cloud.add_host().send(
        *(card("a", bus, vendor=v, runtime_ids=tuple(r)) for bus, (v, r) in enumerate(ids, 1))
    )
    cloud.add_host("b").send(card("b", vendor="1d94", runtime_ids=("3",)))
    cloud.add_profile("six", *[{"resources:PGPU": "1"}] * 6)
    cloud.add_profile("one", {"resources:PGPU": "1"})

    def environment(profile):
        printed = commands.output("claim", "create", profile, "--print", "env")
        lines = shell('export ROCR_VISIBLE_DEVICES=; eval "$1"; env', printed).stdout.splitlines()
        return {line for line in lines if "_VISIBLE_" in line}

    assert environment("six") == {
        "CUDA_VISIBLE_DEVICES=GPU-1",
        "ROCR_VISIBLE_DEVICES=4,5,GPU-00ab",
        "HIP_VISIBLE_DEVICES=0,1,2",
        "ASCEND_RT_VISIBLE_DEVICES=9,10",
        "HABANA_VISIBLE_MODULES=6",
    }
    assert environment("one") == {"HIP_VISIBLE_DEVICES=3"}


@pytest.mark.parametrize(
    ("model", "driver", "partitions", "kind", "line"),
    [
        (cards.MI308X, "amd_gpu_driver", 4, PARTITION_CLASS, "export ROCR_VISIBLE_DEVICES=1"),
        (cards.K100_AI, "hygon_dcu_driver", 1, "PGPU", "export HIP_VISIBLE_DEVICES=1"),
    ],
)
def test_a_card_with_no_uuid_of_its_own_is_named_by_index(
    cloud, commands, model, driver, partitions, kind, line
):
    host = cloud.add_host(config=f"enabled_drivers = {driver}")
    for bus in (1, 2):
        cards.kfd_card(host.machine, address(bus), model, 64, partitions)
    host.report()
    cloud.claim(kind)
    assert line in commands.output("claim", "create", kind, "--print", "env").splitlines()


def test_an_export_has_every_event_and_a_table_says_that_it_has_not(cloud, commands):
    rows = [{"at": datetime(2026, 1, 1), "action": "x.y", "subject": str(n)} for n in range(1100)]
    cloud.service.db.write(lambda conn: conn.execute(tables.history.insert(), rows))

    exported = commands.output("events", "--action", "x", "--format", "csv")
    table = commands.run("events", "--action", "x")

    assert (len(exported.splitlines()), len(table.stdout.splitlines())) == (1101, 51)
    assert "--limit" in table.stderr


def test_a_repeated_option_is_obeyed_or_refused(cloud, commands):
    host = cloud.add_host(gpus=3)
    cloud.boot(host)
    cloud.set_status(host, "disable", 2)
    listed = commands.output(
        "device", "list", "--state", "allocated", "--state=quarantined", "--format", "json"
    )
    assert [device["state"] for device in json.loads(listed)] == ["allocated", "disabled"]
    assert "--by takes one value" in commands.error("usage", "--by", "host", "--by=model")


def test_output_that_cannot_be_written_is_an_error_that_names_the_claim(cloud):
    cloud.add_host(gpus=1)
    cloud.add_profile("gpu", {"resources:PGPU": "1"})
    done = shell('"$0" claim create gpu > /dev/full')
    (claim,) = cloud.admin.get("/api/v1/claims")["claims"]
    assert (done.returncode, done.stderr.splitlines()) == (
        1,
        [
            f"Claim {claim['uuid']} has been made, and holds its cards.",
            "error: Cannot write the output: No space left on device.",
        ],
    )


def test_one_crowded_card_does_not_widen_a_piped_table(cloud, commands):
    host = cloud.add_host()
    host.send(card("a", functions=range(8)), card("a", 2))
    for _ in range(8):
        cloud.boot(host)
    heading, crowded, idle = commands.output("device", "list").splitlines()
    assert crowded.endswith("and 7 more")
    assert max(map(len, (heading, idle))) < 80 and len(crowded) < 130


@pytest.mark.parametrize("width", [80, 125])
def test_a_terminal_breaks_no_word(tmp_path, monkeypatch, width):
    Machine(tmp_path).plug(address(1), T4)
    monkeypatch.setenv("COLUMNS", str(width))
    parent_end, child_end = pty.openpty()
    subprocess.run([PROGRAM, "discover", "--root", tmp_path], stdout=child_end, check=True)
    os.close(child_end)
    shown = b""
    with os.fdopen(parent_end, "rb", buffering=0) as terminal, suppress(OSError):
        while more := terminal.read(4096):
            shown += more
    assert {address(1), "CUSTOM_NVIDIA_1EB8"} <= set(shown.decode().split())
    assert max(map(len, shown.decode().splitlines())) <= width
