"""A browser's session stands for its user's token, which is checked again on every request.

The database has the token only encrypted, and the key is the session's secret, which only the
browser has. So any replica can serve a session, and a copy of the database opens none.
"""

from datetime import timedelta
from secrets import token_urlsafe
from typing import TYPE_CHECKING, NamedTuple

from accelyard.model.credentials import hash_secret
from accelyard.model.errors import Unauthenticated
from accelyard.store import sessions
from accelyard.store.database import Database, utcnow

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

LIFETIME = timedelta(hours=24)
LINK_LIFETIME = timedelta(hours=1)


class Session(NamedTuple):
    token: str
    # The user's name, as the pages show it.
    label: str

    def __repr__(self) -> str:
        return f"Session({self.label})"


class Sessions:
    def __init__(self, db: Database) -> None:
        self._db = db

    def begin(self, session: Session, *, is_link: bool = False) -> str:
        """Store a session and return its secret. A link's secret works once, in `redeem`."""
        secret = f"{token_urlsafe(32)}="  # Fernet's keys are 32 bytes, in padded base64.
        sealed = _cipher(secret).encrypt(session.token.encode()).decode()
        until = utcnow() + (LINK_LIFETIME if is_link else LIFETIME)
        stored = sessions.Stored(sealed, session.label)
        self._db.write(sessions.add, hash_secret(secret), stored, is_link, until)
        return secret.rstrip("=")

    def find(self, secret: str, *, is_link: bool = False) -> Session | None:
        key = f"{secret}="
        if stored := self._db.read(sessions.find, hash_secret(key), is_link=is_link):
            return Session(_cipher(key).decrypt(stored.sealed).decode(), stored.label)
        return None

    def redeem(self, secret: str) -> Session:
        if (session := self.find(secret, is_link=True)) and self.end(secret):
            return session
        raise Unauthenticated("That link has been used, or has expired.")

    def end(self, secret: str) -> bool:
        return self._db.write(sessions.delete, hash_secret(f"{secret}="))


def _cipher(key: str) -> "Fernet":
    from cryptography.fernet import Fernet  # It is large, and many servers see no browser.

    return Fernet(key)
