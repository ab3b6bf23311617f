"""The server and the token that `accelyard login` has saved for this Unix user."""

# pathlib would add a tenth to the time that `run` takes.
# ruff: noqa: PTH111, PTH123

import json
import os

from accelyard.model.errors import BadConfiguration


def file_name() -> str:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return f"{folder}/accelyard/login.json"


def read() -> tuple[str, str] | None:
    """Return the URL and the token, or None if the user is not logged in."""
    if not os.access(name := file_name(), os.F_OK):
        return None
    try:
        with open(name, "rb") as file:
            saved = json.loads(file.read())
        url, token = saved["url"].strip(), saved["token"].strip()
        if url and token and token.isascii() and token.isprintable():
            return url, token
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        pass
    raise BadConfiguration(f"Cannot use the login in {name}. Run: accelyard login URL")


def write(url: str, token: str) -> None:
    from pathlib import Path

    from accelyard.config.secret_files import make_private_folder, write_secret

    make_private_folder((path := Path(file_name())).parent)
    write_secret(path, json.dumps({"url": url, "token": token}))
