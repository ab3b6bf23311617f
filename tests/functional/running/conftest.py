import os
import select
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support.cloud import CLAIMS
from tests.support.commands import PROGRAM
from tests.support.waiting import wait_for


class Lab:
    """A server, a host with one card, and the real processes of a user who is logged in to it."""

    def __init__(self, cloud, folder):
        self.cloud, self.folder = cloud, folder
        self.host = cloud.add_host(gpus=1)
        self.token = cloud.admin.headers["X-Auth-Token"]
        self.env = {**os.environ, "ACCELYARD_URL": cloud.url, "ACCELYARD_TOKEN": self.token}
        self._started = []

    def start(self, *words, program=(PROGRAM, "run"), **more):
        """Unbuffered, so that `until` misses nothing. Its session ends with the test."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"env": self.env, "cwd": self.folder, "bufsize": 0, "start_new_session": True}
        self._started.append(subprocess.Popen([*program, *words], **options | pipes | more))
        return self._started[-1]

    def run(self, *words, typed=b"", **more):
        """Return the exit code, the output and the errors."""
        process = self.start(*words, **more)
        output, errors = process.communicate(typed, timeout=60)
        assert b"Traceback" not in errors, errors
        self.cloud.answer_checks()
        return process.returncode, output.decode(), errors.decode()

    def until(self, file, text):
        """Read until the text has come, while the server's jobs run. Return all that was read."""
        seen = bytearray()

        def has_come():
            while text.encode() not in seen and select.select([file], [], [], 0.05)[0]:
                byte = os.read(file.fileno(), 1)
                assert byte, seen
                seen.extend(byte)
            return text.encode() in seen or self.cloud.settle()

        try:
            wait_for(has_come, 60)
        except AssertionError as error:
            raise AssertionError(f"{text!r} is not in {seen.decode()!r}") from error
        return seen.decode()

    def claims(self):
        return self.cloud.admin.get(f"{CLAIMS}?all=true")["claims"]

    def states(self):
        return [claim["state"] for claim in self.claims()]

    def close(self):
        for process in self._started:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with process:
                pass


@pytest.fixture
def lab(make_cloud, tmp_path):
    lab = Lab(make_cloud(alone=True), tmp_path)
    yield lab
    lab.close()
