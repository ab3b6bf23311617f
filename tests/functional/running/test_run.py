"""`accelyard run` stands between a shell and a program as if it were not there."""

import fcntl
import json
import os
import pwd
import signal
import struct
import sys
import termios

from accelyard.simulation import cards
from accelyard.simulation.machine import T4
from tests.support.cloud import CLAIMS
from tests.support.commands import PROGRAM
from tests.support.hardware import address, card
from tests.support.people import list_user, serve_socket

# It says which signals it gets, and ends with the line that it reads.
LISTENER = """
import os, signal, sys
for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGWINCH", "SIGCONT"):
    signal.signal(getattr(signal, name), lambda *_, name=name: os.write(1, f"<{name}>".encode()))
os.write(1, b"<ready>")
sys.exit(int(sys.stdin.readline()))
"""
LISTEN = ("--", sys.executable, "-S", "-c", LISTENER)


def test_a_program_gets_its_cards_and_its_files_and_run_ends_as_it_does(lab):
    cards.nvidia(lab.host.machine, address(2), T4)
    lab.host.tools.install()
    lab.host.report()
    script = 'cat; echo "$ACCELYARD_HOST $ACCELYARD_ADDRESSES $CUDA_VISIBLE_DEVICES"; exit 3'

    code, output, errors = lab.run("--min-memory", "8G", "--", "sh", "-c", script, typed=b"in ")

    uuid = lab.cloud.device(lab.host, 2)["card_uuid"]
    assert (code, output, errors) == (3, f"in a {address(2)} {uuid}\n", "")
    assert lab.run("--", "sh", "-c", "kill -TERM $$")[0] == -signal.SIGTERM
    assert lab.run("--", "sh", "-c", "yes | head -n 1") == (0, "y\n", "")  # SIGPIPE is not ignored.
    (script := lab.folder / "script").write_text("exit 7\n")
    assert lab.run("--", script)[0] == 126
    script.chmod(0o755)
    assert lab.run("--", script)[0] == 7
    script.write_text("#!/no/such/interpreter\n")
    assert lab.run("--", script)[0] == 127
    code, _, errors = lab.run("--", "no-such-program")
    assert (code, "No such file" in errors) == (127, True)
    # What plainly cannot run takes no turn.
    assert lab.states() == ["released"] * 5


def test_typer_reads_what_is_not_plain_and_leaves_the_program_its_own_options(lab):
    lab.cloud.add_profile("gpu", {"resources:PGPU": "1"})

    assert lab.run("--count=1", "echo", "--count", "2")[:2] == (0, "--count 2\n")
    code, output, errors = lab.run("gpu", "--format", "json", "--", "echo", "--for", "1", "--for")
    assert (code, output, json.loads(errors.splitlines()[-1])["profile"]) == (
        0,
        "--for 1 --for\n",
        "gpu",
    )
    assert lab.run("--for", "1h", "--for", "2h", "--", "true")[0] == 2
    assert lab.run("--count", "1")[0] == 2


def test_the_keyboard_and_the_shells_job_control_reach_the_program_once(lab):
    master, terminal = os.openpty()
    with os.fdopen(master, "r+b", buffering=0) as keyboard:
        lab.env |= {"PS1": "<prompt>", "LISTENER": LISTENER, "HISTFILE": os.devnull}
        shell = ("setsid", "--ctty", "bash", "--norc", "--noediting", "-i")
        files = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        lab.start(program=shell, start_new_session=False, **files)
        os.close(terminal)
        keyboard.write(f'{PROGRAM} run -- {sys.executable} -S -c "$LISTENER"\n'.encode())
        lab.until(keyboard, "<ready>")

        keyboard.write(b"\x03")
        seen = lab.until(keyboard, "<SIGINT>")
        fcntl.ioctl(keyboard, termios.TIOCSWINSZ, struct.pack("4H", 50, 132, 0, 0))
        seen += lab.until(keyboard, "<SIGWINCH>")
        for _ in range(2):
            keyboard.write(b"\x1a")
            seen += lab.until(keyboard, "Stopped") + lab.until(keyboard, "<prompt>")
            assert lab.states() == ["active"]
            keyboard.write(b"fg\n")
            seen += lab.until(keyboard, "<SIGCONT>")
        keyboard.write(b"9\n")
        seen += lab.until(keyboard, "<prompt>")
        keyboard.write(b'echo "<$?>"\n')
        seen += lab.until(keyboard, "<9>")

    assert (seen.count("<SIGINT>"), seen.count("<SIGWINCH>")) == (1, 1)
    assert lab.states() == ["released"]


def test_a_waiter_sees_its_place_and_an_outage_loses_neither_it_nor_a_program(lab):
    first = lab.start(*LISTEN)
    lab.until(first.stdout, "<ready>")
    first.send_signal(signal.SIGUSR1)
    lab.until(first.stdout, "<SIGUSR1>")
    elsewhere = lab.cloud.add_host("b")
    elsewhere.send(card("b"), runs_on="0" * 36)

    code, _, errors = lab.run("--no-wait", "--", "true")
    assert (code, "There is room now on b." in errors) == (5, True)
    code, _, errors = lab.run("--host", "b", "--", "true")
    assert (code, "This host is a" in errors) == (2, True)
    code, _, errors = lab.run("--count", "2", "--", "true")
    assert (code, "never fit" in errors) == (5, True)

    impatient = lab.start("--", "echo", "never")
    lab.until(impatient.stderr, "number 1 in the queue")
    second = lab.start("--", "echo", "second")
    lab.until(second.stderr, "number 2 in the queue")
    impatient.send_signal(signal.SIGINT)
    assert (impatient.communicate(timeout=60)[0], impatient.returncode) == (b"", -signal.SIGINT)
    lab.until(second.stderr, "number 1 in the queue")
    lab.until(second.stderr, "There is room now on b.")

    with lab.cloud.outage():
        for process in (first, second):
            while b"Cannot reach" not in process.stderr.readline():
                assert process.poll() is None
        _, errors = first.communicate(b"4\n", timeout=60)
    assert (first.returncode, b"agent can tell the server" in errors) == (4, True)
    assert lab.states()[0] == "active"

    lab.host.report()
    assert lab.host.agent.report_faults()
    lab.until(second.stdout, "second")
    assert second.wait(60) == 0
    assert lab.claims()[0]["reason"] == "its program ended"


def test_a_program_is_warned_when_its_time_is_up_and_ended_only_with_its_claim(lab):
    process = lab.start("--for", "1s", "--grace", "1", *LISTEN)
    lab.until(process.stderr, "the claim ran out")
    (claim,) = lab.claims()
    assert claim["state"] == "active"

    lab.cloud.admin.call("DELETE", f"{CLAIMS}/{claim['uuid']}")

    lab.until(process.stderr, "the claim has ended")
    lab.until(process.stdout, "<SIGTERM>")
    assert process.wait(60) == -signal.SIGKILL

    process = lab.start("--for", "2s", "--release-on-expiry", "--", "sleep", "100")
    lab.until(process.stderr, "and the program is then ended")
    lab.until(process.stderr, "it expired")
    assert process.wait(60) == -signal.SIGTERM


def test_a_unix_user_needs_no_token_and_run_imports_nothing_heavy(lab):
    name = pwd.getpwuid(os.geteuid()).pw_name
    list_user(lab.cloud, name, "admin")
    lab.cloud.admin.call("POST", "/api/v1/quotas", {"project_id": "admin", "cards": "1"})
    python = (sys.executable, "-X", "importtime", "-m", "accelyard", "run")

    with serve_socket(lab.host) as path:
        lab.env = {**os.environ, "ACCELYARD_SOCKET": str(path)}
        code, output, imports = lab.run("--", "echo", "hello", program=python)

    assert (code, output, lab.claims()[0]["user_id"]) == (0, "hello\n", name), imports
    imported = {line.split()[-1] for line in imports.partition("| site\n")[2].splitlines()}
    assert "accelyard.client.transport" in imported
    assert not imported & {"typer", "requests", "msgspec", "ssl", "http", "logging"}
