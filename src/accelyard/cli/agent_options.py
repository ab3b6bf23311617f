"""Read --server and --join-token-file, for `accelyard agent` and `accelyard config check`."""

from pathlib import Path

from accelyard.client.finding import is_url
from accelyard.config.secret_files import read_secret
from accelyard.model.credentials import fingerprint_in
from accelyard.model.errors import BadConfiguration


def fingerprint_from(join_file: Path | None) -> str | None:
    """Return the fingerprint in a join token's file, which may be deleted after enrolment."""
    return fingerprint_in(read_secret(join_file)) if join_file and join_file.exists() else None


def check_url(url: str) -> None:
    if not is_url(url):
        raise BadConfiguration("--server must be a URL such as https://accelyard.example.org:6666.")
