"""Third-party drivers for the tests: Python plugins, and executables."""

import os

from accelyard.simulation.machine import Card, write
from tests.support.paths import REPOSITORY

ACME = Card("1abc", "0001", "1200")
EXAMPLE = REPOSITORY / "examples/acme-driver"
MOODY = """
import ctypes, time
from acme_accelyard import AcmeDriver
from accelyard.drivers import BadConfiguration, CardLayouts, Layout, Mode
from accelyard.drivers.builtin.intel_fpga import IntelFpgaDriver

class Moody(AcmeDriver):
    def __init__(self, context):
        super().__init__(context)
        if context.options.text("moody", "wrong"):
            raise BadConfiguration("[moody] wrong is wrong.")

    def discover(self):
        print("chatter on standard output")
        mood = self.context.root / "mood"
        exec(mood.read_text() if mood.exists() else "")
        return super().discover()

class TwoModes(AcmeDriver):
    def layouts(self):
        for card in filter(self.family.matches, self.context.pci.functions()):
            current = Layout(compute_partition="dual" if card.read("mode") == "dual" else None)
            modes = (Mode(name="dual", partitions=2),)
            yield CardLayouts(address=str(card.address), current=current, compute_partitions=modes)

    def reshape(self, address, layout, job):
        file = self.context.pci.function(address).path / "mode"
        file.write_text(layout.compute_partition or "single")
"""


def install_plugins(tmp_path, monkeypatch):
    """Register the entry points of `MOODY`, for this process and its children."""
    site = tmp_path / "site"
    write(site / "moody.py", MOODY)
    write(site / "moody-1.dist-info/METADATA", "Name: moody\nVersion: 1")
    points = "moody = moody:Moody\ntheir_fpga = moody:IntelFpgaDriver\ntwo_modes = moody:TwoModes"
    write(site / "moody-1.dist-info/entry_points.txt", f"[accelyard.drivers]\n{points}")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (site, EXAMPLE))))


def executable(path, script):
    write(path, f"#!/bin/sh\n{script}")
    path.chmod(0o755)
    return path
