"""The agents' protocol only grows. test_newer_peers.py shows that what is new does no harm."""

from typing import Annotated, Literal

import pytest
from msgspec import Meta, defstruct

from tests.support.upgrades import releases, shapes

RELEASES = releases.recorded()


@pytest.mark.parametrize("revision", RELEASES)
def test_the_protocol_has_all_that_a_release_had_unchanged(revision):
    assert shapes.breaches(RELEASES[revision]["protocol"], shapes.protocol()) == []


def test_an_agent_is_sent_no_enum_since_an_older_one_would_refuse_a_new_value():
    closed = [path for path, line in shapes.protocol().items() if "values" in line]
    assert [path for path in closed if " gets" in path] == []


KEPT = [("name", str), ("kind", Literal["a", "b"]), ("size", Annotated[int, Meta(le=9)], 0)]


@pytest.mark.parametrize(
    ("fields", "options", "breach"),
    [
        ([*KEPT, ("more", int, 0)], {}, ""),
        ([KEPT[0], ("kind", Literal["a", "b", "c"]), KEPT[2]], {}, ""),
        (KEPT[:2], {}, "m.size has gone"),
        (KEPT, {"rename": {"name": "label"}}, "m.name has gone"),
        ([("more", int), *KEPT], {}, "m.more is new, and needs a default"),
        ([("name", str | None), *KEPT[1:]], {}, "m.name: type was str, and is none | str"),
        ([*KEPT[:2], ("size", Annotated[int, Meta(le=99)], 0)], {}, "was int le=9, and is int"),
        ([*KEPT[:2], ("size", KEPT[2][1], 1)], {}, "m.size: default was 0, and is 1"),
        ([KEPT[0], ("kind", Literal["a"]), KEPT[2]], {}, "m.kind has lost ['b']"),
        (KEPT, {"forbid_unknown_fields": True}, "m refuses unknown fields"),
    ],
)
def test_any_change_but_growth_is_caught(fields, options, breach):
    released = shapes.describe("m", defstruct("Old", KEPT))
    now = shapes.describe("m", defstruct("New", fields, **options))
    said = " ".join(shapes.breaches(released, now))
    assert breach in said if breach else not said
