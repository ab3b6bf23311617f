"""The program behind `forked.py`. It imports the libraries once, and forks for each command.

Of Accelyard it loads only what every command does, so each still imports the rest in its own order.
"""

import gc
import json
import os
import runpy
import socket
import sys
import time
from contextlib import redirect_stdout
from importlib import import_module

from accelyard.cli.main import app

LIBRARIES = """
    alembic.command alembic.config cryptography.x509 httpx2 jinja2 keystoneauth1.loading
    keystoneauth1.session lightkube oslo_config.cfg oslo_policy.policy prometheus_client requests
    sqlalchemy.dialects.mysql sqlalchemy.dialects.postgresql sqlalchemy.dialects.sqlite
    starlette.routing tenacity uvloop yaml
"""


def serve(channel):
    """Answer requests. This returns only in a child, with the command that it is to run."""
    while True:
        message, files, _, _ = socket.recv_fds(channel, 2**18, 2)
        if not message:
            sys.exit()
        request = json.loads(message)
        if "reap" in request:
            answer = os.waitstatus_to_exitcode(os.waitpid(request["reap"], 0)[1])
        elif (answer := os.fork()) == 0:
            for number, file in enumerate(files, 1):
                os.dup2(file, number)
        for file in files:
            os.close(file)
        if "argv" in request and answer == 0:
            return request
        channel.send(json.dumps(answer).encode())


def main():
    for name in LIBRARIES.split():
        import_module(name)
    with redirect_stdout(None):  # This imports the modules of all the commands.
        app(["--help"], standalone_mode=False)
    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as channel:
        command = serve(channel)
    os.chdir(command["cwd"])
    os.environ.clear()
    os.environ.update(command["env"])
    time.tzset()  # A new process would read TZ as it starts.
    sys.argv = command["argv"]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
