"""The style sheet, the script and the icon."""

import hashlib
from functools import cache
from importlib.resources import files

from starlette.responses import Response

from accelyard.model.errors import NotFound

_TYPES = {"app.css": "text/css", "app.js": "text/javascript", "icon.svg": "image/svg+xml"}


@cache
def _content(name: str) -> bytes:
    return files(__package__).joinpath("static", name).read_bytes()


@cache
def version() -> str:
    """It is in their URLs, so that browsers may keep them."""
    return hashlib.sha256(b"".join(map(_content, _TYPES))).hexdigest()[:10]


def serve(name: str) -> Response:
    if name not in _TYPES:
        raise NotFound("There is no such file.")
    return Response(_content(name), 200, {"Cache-Control": "max-age=86400"}, _TYPES[name])
