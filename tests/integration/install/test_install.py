"""The last commit, installed as a user would install it, away from this checkout."""

import json
import re
import subprocess
import sys
import venv
from typing import get_args

import requests

from accelyard.model.hardware import DeviceType
from accelyard.simulation.machine import Card, Machine
from tests.support.paths import REPOSITORY

GIT_URL = f"git+{REPOSITORY.as_uri()}"
# Compiling every module of every dependency takes longer than the rest of an install.
INSTALL = ("install", "--no-compile", "-c", REPOSITORY / "constraints.txt")


def run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_serves_the_demo(server, state_dir):
    assert requests.get(f"{server.url}/healthz", timeout=10).status_code == 200
    headers = {"X-Auth-Token": (state_dir / "admin-token").read_text().strip()}
    devices = requests.get(f"{server.url}/v2/devices", headers=headers, timeout=10).json()
    assert {device["type"] for device in devices["devices"]} == set(get_args(DeviceType))


def install_and_serve_the_demo(commands, folder, package):
    """Returns the folder of the installed programs."""
    venv.create(folder / "venv", with_pip=True)
    run(folder / "venv/bin/pip", *INSTALL, package)

    options = ("--demo", "--port", 0, "--state-dir", folder / "state")
    server = commands.start("serve", *options, program=folder / "venv/bin/accelyard")

    assert_serves_the_demo(server, folder / "state")
    server.stop()
    return folder / "venv/bin"


def test_the_demo_runs_from_a_wheel(commands, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, GIT_URL)
    install_and_serve_the_demo(commands, tmp_path, *tmp_path.glob("accelyard-*.whl"))


def test_an_install_from_git_runs_the_demo_and_takes_the_example_driver(commands, tmp_path):
    programs = install_and_serve_the_demo(commands, tmp_path, GIT_URL)
    # The lab's tutorial begins so. Over this install, it has no dependency left to fetch.
    run("git", "clone", REPOSITORY, clone := tmp_path / "clone")
    folders = (f"INSTALL_DIR={programs.parent}", f"COMMAND_DIR={tmp_path}")
    run("make", "-C", clone, "install", f"PYTHON={sys.executable}", *folders)
    assert run(tmp_path / "accelyard", "--version").startswith("accelyard ")
    example = REPOSITORY / "examples/acme-driver"
    run(programs / "pip", *INSTALL, example, "pytest")
    Machine(tmp_path / "root").plug("0000:3b:00.0", Card("1abc", "0001", "1200"))
    (config := tmp_path / "agent.conf").write_text("[agent]\nenabled_drivers = acme_driver")

    run(programs / "pytest", "-p", "no:cacheprovider", example)
    options = ("--root", tmp_path / "root", "--config-file", config, "--format", "json")
    (device,) = json.loads(run(programs / "accelyard", "discover", *options))

    assert (device["driver"], device["address"]) == ("acme_driver", "0000:3b:00.0")


def test_make_demo_runs_in_a_fresh_clone(commands, tmp_path):
    clone = tmp_path / "clone"
    run("git", "clone", REPOSITORY, clone)

    server = commands.start("-C", clone, "demo", "PORT=0", program="make")

    server.wait_for_line("Try this", seconds=600)
    assert_serves_the_demo(server, clone / ".demo")
    script = re.findall(r"```sh\n(.*?)```", (clone / "README.md").read_text(), re.DOTALL)[1]
    done = subprocess.run(["bash", "-euc", script], cwd=clone, capture_output=True, text=True)
    assert re.search(r"^GPU-\S+,GPU-\S+$", done.stdout, re.MULTILINE), done.stderr
    assert done.returncode == 0, done.stderr
