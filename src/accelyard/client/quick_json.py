"""JSON, by the C code behind the `json` module.

`json` itself imports `re` and `enum`, which would make `accelyard run` a fifth slower.
"""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


class _Defaults:
    """What the scanner reads of a `json.JSONDecoder`."""

    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


def loads(content: bytes) -> Any:
    """Do as `json.loads` does."""
    defaults: Any = _Defaults
    try:
        value, end = _json.make_scanner(defaults)(text := content.decode(), 0)
        if end == len(text):
            return value
    except (ValueError, StopIteration, SystemError):  # It cannot word an error without `json`.
        pass
    import json

    return json.loads(content)


def dumps(value: object) -> bytes:
    escape = _json.encode_basestring_ascii
    encode = _json.make_encoder(None, _refuse, escape, None, ":", ",", False, False, False)
    return "".join(encode(value, 0)).encode()


def _refuse(value: object) -> NoReturn:
    raise TypeError(f"A {type(value).__name__} cannot be sent as JSON.")
