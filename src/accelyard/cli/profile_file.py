"""Read a device profile from a file: an object, Cyborg's list of one, or a list of groups."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import yaml

from accelyard.model.allocation.profiles import tidy_item
from accelyard.model.errors import Invalid, quoted

MAX_BYTES = 1 << 20


class _Profile(msgspec.Struct, forbid_unknown_fields=True):
    groups: list[dict[str, str | int]]
    name: str | None = None
    description: str | None = None
    uuid: str | None = None


class _Loader(yaml.BaseLoader):
    """Loads every value as text, so that a name such as `no` or `010` means what it says."""

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value.lower() in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return _unique((self.construct_object(k), self.construct_object(v)) for k, v in node.value)


def read(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise Invalid(f"it is longer than {MAX_BYTES >> 20} MiB")
        if path.suffix.lower() == ".json" or re.match(r'[\s\[]*{\s*"', text):
            document = json.loads(text, object_pairs_hook=_unique)
        else:
            document = yaml.load(text, _Loader)
        profile = msgspec.convert(_as_object(document), _Profile)
        groups = [group(entries.items()) for entries in profile.groups]
    except OSError as error:
        raise Invalid(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise Invalid(f"{path} is not UTF-8 text: save it as UTF-8.") from None
    except (
        ValueError,
        OverflowError,
        yaml.YAMLError,
        msgspec.MsgspecError,
        RecursionError,
    ) as error:
        raise Invalid(f"{path} is not a profile: {' '.join(str(error).split())[:300]}") from None
    texts = {key: getattr(profile, key) for key in ("name", "description", "uuid")}
    return {"groups": groups} | {key: text.strip() for key, text in texts.items() if text}


def group(items: Iterable[tuple[str, str | int]]) -> dict[str, str]:
    """Build a profile's group, with classes and traits in capitals however they were typed."""
    return _unique(tidy_item(key, str(value).strip()) for key, value in items)


def _as_object(document: Any) -> Any:
    if not document:
        raise Invalid("it is empty")
    if isinstance(document, list):
        if not any("groups" in _lowered(entry) for entry in document if isinstance(entry, dict)):
            return {"groups": document}
        if len(document) > 1:
            raise Invalid("it lists several profiles; give each a file")
        (document,) = document
    if not isinstance(document, dict):
        return document
    if list(document := _lowered(document)) == ["device_profile"]:
        return _as_object(document["device_profile"])
    # The APIs add these fields. They are ignored, so that an answer can be read back.
    added = ("created_at", "updated_at", "links", "warnings")
    return {key: value for key, value in document.items() if key not in added}


def _lowered(mapping: dict[str, Any]) -> dict[str, Any]:
    return _unique((key.strip().lower(), value) for key, value in mapping.items())


def _unique(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise Invalid("a key must be text")
        if key in mapping:
            raise Invalid(f"{quoted(key)} is given twice")
        mapping[key] = value
    return mapping
