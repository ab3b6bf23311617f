"""Every option, declared once with its type, default, bounds and help.

The settings, the sample file, the reference page and the hints for misspelt options all use these.
"""

from collections.abc import Iterable

from oslo_config import cfg

from accelyard.config.options import (
    agent,
    clusters,
    health,
    idle,
    lending,
    notify,
    server,
    shared,
    shared_devices,
)
from accelyard.config.options.section import Section

SHARED_SECTIONS = shared.SECTIONS
SERVER_SECTIONS = [
    *server.SECTIONS,
    *health.SECTIONS,
    *idle.SECTIONS,
    *notify.SECTIONS,
    *clusters.SECTIONS,
]
AGENT_SECTIONS = [*agent.SECTIONS, *lending.SECTIONS, *shared_devices.SECTIONS]
SECTIONS = [*SHARED_SECTIONS, *SERVER_SECTIONS, *AGENT_SECTIONS]

Listing = list[tuple[cfg.OptGroup, list[cfg.Opt]]]


def sections_named(name: str) -> list[Section]:
    """Find the declarations of a section. Each program that reads it has its own."""
    return [section for section in SECTIONS if section.matches(name)]


def find(section_name: str, name: str) -> cfg.Opt | None:
    """Find the declaration of an option. A library's or a plugin driver's has none."""
    for section in sections_named(section_name):
        for option in section.options:
            if option.name == name:
                return option
    return None


def names_in(sections: Iterable[Section]) -> set[str]:
    """Return the names of the options that these sections declare."""
    return {option.name for section in sections for option in section.options}


def sections_with(name: str) -> list[str]:
    """Return the names of the sections that have an option of this name."""
    return [section.name for section in SECTIONS if name in names_in([section])]


# These three are the `oslo.config.opts` entry points of pyproject.toml, for oslo.config's tools.
def list_shared_options() -> Listing:
    return _listing(SHARED_SECTIONS)


def list_server_options() -> Listing:
    return _listing(SERVER_SECTIONS)


def list_agent_options() -> Listing:
    return _listing(AGENT_SECTIONS)


def _listing(sections: Iterable[Section]) -> Listing:
    return [
        (
            cfg.OptGroup(section.name, help=section.help),
            [*section.options, *section.library_examples],
        )
        for section in sections
    ]
