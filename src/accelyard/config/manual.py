"""The catalogue of options, as a sample file and as the tables of docs/configuration.md."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from accelyard.config.catalogue import ALL, Option, options

_HEADINGS = {
    "both": "## Both programs",
    "server": "## Server",
    "agent": "## Agent\n\nThese also apply to `accelyard discover` and `serve --with-agent`.",
}
_PREFACE = """\
# Nothing here is needed, and every option is commented out. Each shows its default, or else an
# example. Write a literal $ as $$. To try the file: accelyard config check --config-file FILE"""
_LOGIN = {
    "auth_type": "password",
    "auth_url": "https://keystone.example.org/v3",
    "username": "accelyard",
    "password": "PASSWORD",
    "project_name": "service",
    "user_domain_name": "Default",
    "project_domain_name": "Default",
}
_LIBRARY_EXAMPLES = {
    "keystonemiddleware": {"www_authenticate_uri": _LOGIN["auth_url"], **_LOGIN},
    "keystoneauth": _LOGIN,
}


def reference() -> str:
    parts = []
    for program, own in groupby(options(), lambda option: option.program):
        table = ["| Option | Default | Meaning |", "|---|---|---|", *map(_row, own)]
        parts += [_HEADINGS[program], "\n".join(table)]
    return "\n\n".join(parts)


def sample(program: str | None = None) -> str:
    sections: dict[str, list[str]] = defaultdict(list)
    for option in options():
        if program is None or option.program in (program, "both"):
            sections[option.section].append("\n".join(_entry(option)))
    blocks = (
        f"{'#' if '<' in name else ''}[{name}]\n" + "\n\n".join(entries)
        for name, entries in sections.items()
    )
    return "\n\n\n".join([_PREFACE, *blocks])


def _row(option: Option) -> str:
    name = f"[{option.section}] {option.name}".removesuffix(f" {ALL}")
    default = f"`{option.default}`" if option.default else option.unset
    return f"| `{name}` | {default} | {option.text} |"


def _entry(option: Option) -> Iterator[str]:
    text = f"{option.text}." if option.default else f"{option.text}. Default: {option.unset}."
    plain = re.sub(r"\[([^\]]+)\]\((.+?)\)", r"\1 (docs/\2)", text).replace("`", "")
    for line in textwrap.wrap(plain, 96, break_on_hyphens=False):
        yield f"# {line}"
    if option.library:
        for name, value in _LIBRARY_EXAMPLES.get(option.library, {}).items():
            yield f"#{name} = {value}"
    else:
        yield f"#{option.name} = {option.default or option.example}"
