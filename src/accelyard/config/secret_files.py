"""Read and write the files that hold tokens and credentials."""

import os
import tempfile
from pathlib import Path

from accelyard.model.errors import BadConfiguration

# In a server's state folder: where it listens, for commands on the same machine.
URL_FILE = "server-url"
# In a server's or an agent's: the certificate authority that the server made.
AUTHORITY_FILE = "authority.crt"


def make_private_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BadConfiguration(
            f"Cannot make the state folder {folder}: {error.strerror}. Choose one with --state-dir."
        ) from None


def read_secret(path: Path) -> str:
    try:
        secret = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise BadConfiguration(f"Cannot read {path}: {error.strerror}.") from None
    if not (secret and secret.isascii() and secret.isprintable()):
        raise BadConfiguration(f"{path} does not hold a token: it should have one line of text.")
    return secret


def write_secret(path: Path, secret: str) -> None:
    """Write a file that only its owner can read.

    It has mode 0600 from its first byte, and a crash never leaves it half written.
    """
    try:
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            file.write(secret + "\n")
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(path)
    except OSError as error:
        raise BadConfiguration(f"Cannot write {path}: {error.strerror}.") from None
