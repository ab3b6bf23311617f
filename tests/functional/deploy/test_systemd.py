"""The units, as systemd reads them. `make test-machine` runs them."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from tests.support.commands import PROGRAM
from tests.support.paths import REPOSITORY
from tests.support.waiting import wait_for

UNITS = REPOSITORY / "deploy/systemd"
INSTALLED = "/opt/accelyard/bin/accelyard"
SERVER, AGENT = "accelyard.service", "accelyard-agent.service"
ENFORCE = "accelyard-enforce.service"

needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze"), reason="Debian's systemd is not installed"
)


def analyze(*args):
    return subprocess.run(["systemd-analyze", *args], capture_output=True, text=True, timeout=300)


@needs_systemd
@pytest.mark.parametrize(("name", "exposure"), [(SERVER, 20), (AGENT, 50), (ENFORCE, 50)])
def test_systemd_accepts_the_unit_and_finds_it_confined(tmp_path, name, exposure):
    (unit := tmp_path / name).write_text(
        (UNITS / name).read_text().replace(INSTALLED, str(PROGRAM))
    )

    verified = analyze("verify", unit)
    rated = analyze("security", "--offline=true", f"--threshold={exposure}", unit)

    # A setting that it does not know is only a remark.
    remarks = [line for line in verified.stderr.splitlines() if name in line]
    assert (verified.returncode, remarks) == (0, [])
    assert rated.returncode == 0, rated.stdout + rated.stderr


def test_the_units_commands_make_a_server_and_an_agent_that_reports_to_it(commands, tmp_path):
    def arguments(name, more=""):
        line = re.search(f"(?m)^ExecStart={INSTALLED} (.*)", (UNITS / name).read_text())[1]
        line = re.sub("/etc/accelyard|/var/lib", str(tmp_path), line)
        return shlex.split(line.replace("$AGENT_OPTIONS", more))

    (tmp_path / "accelyard.conf").write_text("[api]\nport = 0")
    (tmp_path / "agent.conf").write_text("[agent]\nenabled_drivers = fake_driver")
    state = tmp_path / "accelyard"
    server = commands.start(*arguments(SERVER))
    options = f"--server {server.url} --join-token-file {state}/join-token --root {tmp_path}"
    agent = commands.start(*arguments(AGENT, options))

    listing = ("device", "list", "--state-dir", state, "--format", "json")
    (device,) = wait_for(lambda: json.loads(commands.output(*listing)), 180)
    assert device["platform"] == "agent"
    # Any other status would make systemd call a plain stop a failure.
    assert (agent.stop(), server.stop()) == (0, 0)
