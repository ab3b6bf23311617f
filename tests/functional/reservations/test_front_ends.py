"""Reservations at the command line, and on a member's pages."""

import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from tests.support.pages import Visitor
from tests.support.reservations import made, reserve


def test_a_member_sees_how_many_are_free_but_not_for_whom_the_rest_are(make_cloud):
    cloud = make_cloud(alone=True)
    cloud.add_host("rack-one", gpus=3)
    theirs = made(reserve(cloud.user("admin", "secret"), 2, "tomorrow", "2d", note="hush"))
    member = Visitor(cloud.url, token=cloud.token("member"))

    page = member.read("reservations")
    free = [cells.split()[-1] for cells in page.rows("Free cards by day")[0]]
    assert free[:4] == ["3", "1", "1", "3"]
    assert not any(word in page.html for word in ("secret", "hush", "rack-one", theirs["uuid"]))
    assert member.open(f"reservations/{theirs['uuid']}").status == 404
    for query in ({"from": "soon"}, {"zone": "Mars"}, {"page": "x"}):
        assert member.open("reservations", **query).status == 400
    assert member.read("reservations", **{"from": "9999-12-31"})


def test_monday_is_the_users_own_monday(make_cloud, commands, monkeypatch):
    cloud = make_cloud(alone=True)
    cloud.add_host(gpus=2)
    monkeypatch.setenv("ACCELYARD_URL", cloud.url)
    monkeypatch.setenv("ACCELYARD_TOKEN", cloud.token("admin"))
    monkeypatch.setenv("TZ", "Asia/Kolkata")
    typed = ("reservation", "create", "--count", "2", "--model", "T4s", "--start", "Monday")

    assert "00:00 +05:30" in commands.output(*typed, "--for", "three days")
    (listed,) = json.loads(commands.output("reservation", "list", "--format", "json"))
    start, end = (datetime.fromisoformat(listed[name]) for name in ("starts_at", "ends_at"))
    assert f"{start.astimezone(ZoneInfo('Asia/Kolkata')):%a %H:%M}" == "Mon 00:00"
    assert end - start == timedelta(days=3)

    refused = commands.run(*typed, "--for", "1h")
    assert refused.returncode == 5 and "It could start on Thu " in refused.stderr
    assert "Tesla T4" in commands.output("reservation", "show", listed["uuid"][:8])
    assert "is deleted" in commands.output("reservation", "delete", listed["uuid"][:8])
