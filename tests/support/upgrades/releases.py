"""What each release said to agents and stored. `make_fixture.py` records it."""

import json

from tests.support.paths import REPOSITORY
from tests.support.upgrades import shapes, stored

FOLDER = REPOSITORY / "tests/unit/upgrades"


def recorded():
    """Return each release's record, by its schema, the oldest first."""
    paths = sorted(FOLDER.glob("release-*.json"))
    return {path.stem[-4:]: json.loads(path.read_text()) for path in paths}


def today():
    values = {name: sorted(members) for name, members in sorted(stored.enums().items())}
    return {"protocol": shapes.protocol(), "documents": stored.documents(), "enums": values}


def record(revision, parts):
    def lines(part):
        return ",\n".join(f"  {json.dumps(key)}: {json.dumps(line)}" for key, line in part.items())

    text = ",\n".join(f' "{name}": {{\n{lines(part)}\n }}' for name, part in parts.items())
    (FOLDER / f"release-{revision}.json").write_text(f"{{\n{text}\n}}\n")
