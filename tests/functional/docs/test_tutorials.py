"""The commands of the README and the tutorials work in their order, on one demo.

The commands and their output are read from the pages. The hosts gpu1 and gpu2 are folders with
simulated cards. Every server stays on loopback, so the second lesson runs without TLS, which
tests/functional/auth/test_tls.py covers.
"""

import grp
import os
import re
import shutil
import subprocess

from accelyard.simulation import cards
from accelyard.simulation.machine import L40S, T4, Machine
from accelyard.simulation.tools import Toolbox
from tests.support.commands import PROGRAM
from tests.support.manual import REPOSITORY, pattern_of, steps
from tests.support.people import socket_file
from tests.support.waiting import free_port

LESSONS = ("first-steps", "second-host", "nova-protocol")
LAB = REPOSITORY / "docs/tutorials/share-a-lab.md"
CARDS = {"gpu1": {"0000:3b:00.0": T4, "0000:af:00.0": T4}, "gpu2": {"0000:17:00.0": L40S}}
# The commands that the lessons expect to fail, with their exit codes.
FAILING = {
    "accelyard doctor": 1,
    "accelyard claim create gpu --host gpu2": 5,
    "accelyard run --min-memory 200G -- python3 train.py": 5,
}


class Reader:
    """Types the pages' commands, keeping one terminal's variables and functions between them."""

    def __init__(self, commands, folder):
        self._commands, self._folder = commands, folder
        self._port = free_port()
        self._daemons = {}
        for host, plugged in CARDS.items():
            machine = Machine(folder / host / "root")
            for address, card in plugged.items():
                cards.nvidia(machine, address, card)
            Toolbox(machine.root).install()
            (folder / host / ".venv").symlink_to(PROGRAM.parents[1])
        (folder / "terminal").touch()

    def start_demo(self):
        state = self._folder / "gpu1/.demo"
        self._demo = self._commands.start("serve", "--demo", "--port", 0, "--state-dir", state)
        self._demo.wait_for_line("Try this")

    def follow(self, step):
        """Carry out a step, and compare its output with the page's."""
        host, command = step.host or "gpu1", step.command
        shown = pattern_of([self._on_loopback(line) for line in step.shown])
        if command.startswith(
            "make demo"
        ):  # tests/integration/install runs this and pip in a fresh clone.
            assert re.search(_any_port(shown), self._demo.output), self._demo.output
        elif command.startswith("scp gpu1:"):
            source = command.split()[1].removeprefix("gpu1:")
            shutil.copy(self._folder / "gpu1" / source, self._folder / host)
        elif daemon := re.search(r"accelyard (serve|agent)\b", command):
            self._start(host, daemon[1], command, shown)
        elif not re.search("(pip|make) install", command):
            output = self._run(host, command)
            assert re.fullmatch(shown, output) or not step.shown, f"{command}\n{output}"
            assert '"faultstring"' not in output, f"{command}\n{output}"

    def _run(self, host, command):
        terminal = self._folder / "terminal"
        save = f"{{ export -p; declare -f; }} > {terminal}"
        script = f". {terminal}; set -ae; trap '{save}' EXIT\n{self._on_host(host, command)}"
        done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=120)
        assert done.returncode == FAILING.get(command, 0), f"{command}\n{done.stderr}"
        return done.stdout + (done.stderr if done.returncode else "")

    def _start(self, host, program, command, shown):
        if program == "serve":  # The reader has pressed Ctrl-C.
            while self._daemons:
                self._daemons.popitem()[1].stop()
        script = self._on_host(host, f"exec {command}")
        daemon = self._daemons[host, program] = self._commands.start("-c", script, program="bash")
        daemon.wait_for_line(shown)
        if program == "agent":
            daemon.wait_for_line(r"Reported\.")

    def _on_host(self, host, command):
        """Rewrite a command so that it stays within the host's folder."""
        home = self._folder / host
        command = self._on_loopback(command).replace("/var/lib/", f"{home}/")
        command = re.sub(r"sudo (\S+ (?:agent|discover))", rf"\1 --root {home}/root", command)
        settings = f"HOME={home} OS_DEFAULT__HOST={host} OS_API__PORT={self._port}"
        return f"cd {home}; unset XDG_STATE_HOME; export {settings}\n{command}"

    def _on_loopback(self, text):
        text = text.replace("host_ip = ::", "host_ip = 127.0.0.1").replace("https://", "http://")
        return re.sub(r"//(gpu1|127\.0\.0\.1):6666", f"//127.0.0.1:{self._port}", text)


class LabReader(Reader):
    """Has the command installed, and plays the students' group with its own."""

    def __init__(self, commands, folder, socket):
        super().__init__(commands, folder)
        self._socket = socket

    def _on_host(self, host, command):
        command = command.replace("OS_API__HOST_IP=:: ", "")
        command = command.replace("students", grp.getgrgid(os.getegid()).gr_name)
        command = command.replace(" agent ", f" agent --root {self._folder / host}/root ")
        settings = f'PATH={PROGRAM.parent}:"$PATH" ACCELYARD_SOCKET={self._socket}.{host}'
        return super()._on_host(host, f"export {settings}\n{command}")


def _any_port(pattern):
    return re.sub(r":\d{4,5}", r":\\d+", pattern)


def test_the_readme_and_the_tutorials_work_in_order(commands, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("ACCELYARD_")]:
        monkeypatch.delenv(name)
    lessons = [REPOSITORY / f"docs/tutorials/{name}.md" for name in LESSONS]
    assert {*lessons, LAB} == set((REPOSITORY / "docs/tutorials").iterdir())
    reader = Reader(commands, tmp_path)
    reader.start_demo()

    for page in (REPOSITORY / "README.md", *lessons):
        page_steps = list(steps(page))
        assert page_steps, page
        for step in page_steps:
            reader.follow(step)


def test_five_commands_lead_from_bare_hosts_to_a_students_first_run(commands, tmp_path):
    lesson = list(steps(LAB))
    assert [" run " in step.command for step in lesson].index(True) <= 5

    with socket_file() as socket:
        reader = LabReader(commands, tmp_path, socket)
        for step in lesson:
            reader.follow(step)
