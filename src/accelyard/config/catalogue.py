"""The description of every option, from `options.toml`."""

import re
import tomllib
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import NamedTuple

# As a name: all the options of a library.
ALL = "*"


class Option(NamedTuple):
    program: str
    section: str
    name: str
    text: str
    default: str | None = None
    unset: str = "none"
    example: str | None = None
    library: str | None = None

    def is_in(self, section: str) -> bool:
        return fnmatchcase(section, re.sub("<.*>", "?*", self.section))


@cache
def options() -> tuple[Option, ...]:
    described = tomllib.loads(files(__package__).joinpath("options.toml").read_text("utf-8"))
    return tuple(
        Option(program, section, name, **fields)
        for program, sections in described.items()
        for section, names in sections.items()
        for name, fields in names.items()
    )


def find(section: str, name: str) -> Option | None:
    return next((one for one in options() if one.name == name and one.is_in(section)), None)
