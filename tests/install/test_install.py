"""The last commit, installed as a user would install it, away from this checkout."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest
import requests

REPOSITORY = Path(__file__).parents[2]
PINS = ("-c", REPOSITORY / "constraints.txt")


def run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


def assert_serves_the_demo(server, state_dir):
    assert requests.get(f"{server.url}/healthz", timeout=10).status_code == 200
    headers = {"X-Auth-Token": (state_dir / "admin-token").read_text().strip()}
    devices = requests.get(f"{server.url}/v2/devices", headers=headers, timeout=10).json()
    assert {device["type"] for device in devices["devices"]} == {"GPU", "FPGA", "PCI"}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_package(commands, tmp_path, source):
    package = f"git+{REPOSITORY.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, package)
        (package,) = tmp_path.glob("accelyard-*.whl")
    venv.create(tmp_path / "venv", with_pip=True)
    run(tmp_path / "venv/bin/pip", "install", *PINS, package)

    options = ("--demo", "--port", 0, "--state-dir", tmp_path / "state")
    server = commands.start("serve", *options, program=tmp_path / "venv/bin/accelyard")

    assert_serves_the_demo(server, tmp_path / "state")


def test_make_demo_runs_in_a_fresh_clone(commands, tmp_path):
    clone = tmp_path / "clone"
    run("git", "clone", REPOSITORY, clone)

    server = commands.start("-C", clone, "demo", "PORT=0", program="make")

    server.wait_for_line("Try this", seconds=600)
    assert_serves_the_demo(server, clone / ".demo")
