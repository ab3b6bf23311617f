"""Unix users who call a host's agent on its local socket."""

import http.client
import json
import socket
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from accelyard.agent.sharing import local_socket
from accelyard.model.people.local_calls import HEADER, UnixUser
from accelyard.store import users
from tests.support.cloud import User
from tests.support.pages import Visitor


@contextmanager
def socket_file():
    """A socket's path may have only 107 bytes, which `tmp_path` can exceed."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "agent.sock"


@contextmanager
def serve_socket(host, on_claim=()):
    """Yield the path of a socket on which the host's agent vouches for the user of this process."""
    with socket_file() as path, local_socket.serving(path, host.link.forward, on_claim):
        yield path


def connect(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    connection.settimeout(60)
    return connection


def call_socket(path, method, target, body=None, headers=()):
    """Return the status and the JSON of the answer."""
    with closing(http.client.HTTPConnection("localhost")) as client:
        client.sock = connect(path)
        try:
            client.request(method, target, body and json.dumps(body), dict(headers))
        except BrokenPipeError:  # A refusal may come before the request is read.
            answer = http.client.HTTPResponse(client.sock)
            answer.begin()
        else:
            answer = client.getresponse()
        with answer:
            return answer.status, json.loads(answer.read())


def list_user(cloud, name, project="alpha", role="member", **more):
    cloud.service.db.write(users.add, name=name, project_id=project, role=role, **more)


def unix_user(cloud, host, name, *groups):
    """Any Unix user of a host, with the calls that its agent would send for them."""
    (credential,) = host.folder.glob("*.credential")
    user = User(cloud, credential.read_text().strip())
    user.headers[HEADER] = UnixUser(name=name, groups=groups).as_header()
    return user


def browser_of(cloud, user):
    visitor = Visitor(cloud.url)
    visitor.read(user.call("POST", "/api/v1/whoami/link").json()["url"])
    return visitor
