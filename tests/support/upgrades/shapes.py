"""Describe the JSON of a type, field by field, and find where it has done more than grow."""

import sys

import msgspec
from msgspec import inspect as mi

from accelyard.api.v1.routes import ROUTES

_LIMITS = ("ge", "gt", "le", "lt", "min_length", "max_length", "pattern", "length")


def describe(name, kind):
    """Return a line for each place in the JSON. No Python name but a field's is part of it."""
    return {path: line for path, line, _ in walk(name, mi.type_info(kind))}


def walk(path, info, **line):
    members = [getattr(m, "type", m) for m in getattr(info, "types", [info])]
    yield (
        path,
        {"type": " | ".join(sorted(map(_name, members))), **line, **_values(members)},
        members,
    )
    for member in members:
        for step, inner, more in _inside(member):
            yield from walk(path + step, inner, **more)


def _name(info):
    if isinstance(info, mi.EnumType | mi.LiteralType):
        return "choice"
    if isinstance(info, mi.NamedTupleType) or getattr(info, "array_like", False):
        return f"array of {len(info.fields)}"  # A reader refuses a longer one.
    if isinstance(info, mi.StructType):
        return "object with no other fields" if info.forbid_unknown_fields else "object"
    name = "list" if isinstance(info, mi.CollectionType) else type(info).__name__[:-4].lower()
    limits = (f" {key}={n}" for key in _LIMITS if (n := getattr(info, key, None)) is not None)
    return name + "".join(limits)


def _values(members):
    for info in members:
        if isinstance(info, mi.EnumType):
            return {"values": sorted(member.value for member in info.cls)}
        if isinstance(info, mi.LiteralType):
            return {"values": sorted(info.values)}
    return {}


def _inside(info):
    for field in getattr(info, "fields", ()):
        default = field.default
        if field.default_factory is not msgspec.NODEFAULT:
            default = field.default_factory()
        more = {} if field.required else {"default": msgspec.json.encode(default).decode()}
        yield f".{field.encode_name}", field.type, more
    if isinstance(info, mi.CollectionType):
        yield "[]", info.item_type, {}
    if isinstance(info, mi.TupleType):
        yield from ((f"[{n}]", item, {}) for n, item in enumerate(info.item_types))
    if isinstance(info, mi.DictType):
        yield "{key}", info.key_type, {}
        yield "{}", info.value_type, {}


def messages():
    """Yield the name and the type of all that agents send and get."""
    for route in ROUTES:
        if "/agent/" in route.path:
            for way, kind in (("sends", route.takes), ("gets", route.gives)):
                yield f"{route.method} {route.path} {route.status} {way}", kind


def protocol():
    """Describe the agents' protocol, with the limits that its messages check for themselves."""
    lines = {}
    for name, kind in messages():
        for path, line, members in walk(name, mi.type_info(kind)):
            lines[path] = line
            for struct in (info.cls for info in members if isinstance(info, mi.StructType)):
                lines |= {f"{path} {key}": {"type": str(n)} for key, n in _own_limits(struct)}
    return lines


def _own_limits(struct):
    module = vars(sys.modules[struct.__module__])
    for method in vars(struct).values():
        for name in getattr(getattr(method, "__code__", None), "co_names", ()):
            if "MAX_" in name and name in module:
                yield name, module[name]


def breaches(released, now):
    """Say how `now` differs from `released`, but for new values, and new fields with defaults."""
    found = []
    for path, old in released.items():
        if not (new := now.get(path)):
            found.append(f"{path} has gone")
        elif changed := [key for key in ("type", "default") if old.get(key) != new.get(key)]:
            found += [f"{path}: {key} was {old.get(key)}, and is {new.get(key)}" for key in changed]
        elif lost := set(old.get("values", ())) - set(new.get("values", ())):
            found.append(f"{path} has lost {sorted(lost)}")
    for path, new in now.items():
        parent, _, field = path.rpartition(".")
        is_new_field = field.isidentifier() and path not in released and parent in released
        if is_new_field and "default" not in new:
            found.append(f"{path} is new, and needs a default")
        if "no other fields" in new["type"]:
            found.append(f"{path} refuses unknown fields")
    return found
