"""Find the server, and the token to give it.

`accelyard run` must start at once, so each way to a server imports its libraries only once it
has been chosen.
"""

# pathlib alone would add a tenth to the time that `run` takes.
# ruff: noqa: PTH110, PTH111

from __future__ import annotations

import os

from accelyard.client import saved_login
from accelyard.client.login import Login
from accelyard.model.errors import BadConfiguration, Invalid, quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path

DEFAULT_SOCKET = "/run/accelyard/agent.sock"


def find(
    url: str | None = None, token: str | None = None, state_dir: str | Path | None = None
) -> Login:
    """Find the server and the token to use. `url` and `token` replace the ACCELYARD_ variables.

    A state folder that is given comes first. Next are the ACCELYARD_ variables, OpenStack's
    variables, what `accelyard login` has saved, the default state folders, and last the socket of
    this host's agent.
    """
    url_source = "The URL" if url else "ACCELYARD_URL"
    token_source = "The argument `token`" if token else "ACCELYARD_TOKEN"
    url = (url or os.environ.get("ACCELYARD_URL", "")).strip()
    token = (token or os.environ.get("ACCELYARD_TOKEN", "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise Invalid(f"{token_source} does not hold a token: it should be one line of text.")
    if state_dir:
        if login := _from_folder(os.fspath(state_dir), "", token, prefer_file=True):
            return login
    elif url and not is_url(url):
        raise Invalid(
            f"{url_source} must begin with https:// or http://, and name a host, as "
            f"https://accelyard.example.org:6666 does. It is {quoted(url)}."
        )
    elif login := _from_surroundings(url, token):
        return login
    raise BadConfiguration(
        "Say where the server is: set ACCELYARD_URL and ACCELYARD_TOKEN, or OS_CLOUD, or source an "
        "openrc, or give the --state-dir of a server on this machine, or run: accelyard login URL"
    )


def is_url(url: str) -> bool:
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _from_surroundings(url: str, token: str) -> Login | None:
    if url and token:
        return Login(url, lambda: token)
    if not token and (os.environ.get("OS_CLOUD") or os.environ.get("OS_AUTH_URL")):
        from accelyard.client.openstack_login import sign_in

        return sign_in(url)
    # The saved token is never sent to a URL that came from elsewhere.
    if not token and (saved := saved_login.read()) and url.rstrip("/") in ("", saved[0]):
        return Login(saved[0], lambda: saved[1])
    home = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    for name in ("accelyard", "accelyard-demo"):
        folder = os.environ.get("OS_DEFAULT__STATE_PATH") or f"{home}/{name}"
        if login := _from_folder(folder, url, token, prefer_file=False):
            return login
    socket = os.environ.get("ACCELYARD_SOCKET", DEFAULT_SOCKET)
    if not (url or token) and os.path.exists(socket):
        return Login(f"this host's agent at {socket}", lambda: "", socket=socket)
    return None


def _from_folder(name: str, url: str, token: str, *, prefer_file: bool) -> Login | None:
    """Return the login of the server whose state folder this is, if there is one."""
    if not os.path.exists(f"{os.path.expanduser(name)}/server-url"):
        return None
    from pathlib import Path

    from accelyard.config.secret_files import AUTHORITY_FILE, URL_FILE, read_secret

    folder = Path(name).expanduser().absolute()
    own_url = read_secret(folder / URL_FILE)
    # The local admin token is never sent to a URL that came from elsewhere.
    if url and url.rstrip("/") != own_url:
        return None
    if (file := folder / "admin-token").exists() and (prefer_file or not token):
        token = read_secret(file)
    if not token:
        raise BadConfiguration(
            f"{folder} has no admin-token, which only the first server of a database makes, and "
            "none with Keystone. Set ACCELYARD_TOKEN."
        )
    return Login(own_url, lambda: token, authority_file=folder / AUTHORITY_FILE)
