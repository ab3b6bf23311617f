"""Secrets for local tokens and agents. Only their hashes are ever stored."""

import hashlib
import secrets

PREFIX = "ay_"


def new_secret() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def hash_secret(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow or salted hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()
