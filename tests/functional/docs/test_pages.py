"""What the manual's pages name exists in the code, and what the code has is in the manual."""

import re
from typing import get_args, get_type_hints

import pytest
import typer

from accelyard.api.v1.schemas import Cluster
from accelyard.cli.main import app
from accelyard.model.allocation.arqs import ArqState
from accelyard.model.allocation.claims import ClaimState
from accelyard.model.device_view import HostTrouble
from accelyard.model.findings import FindingKind
from accelyard.model.inventory.conditions import ConditionKind
from accelyard.model.inventory.device_state import DeviceState
from accelyard.model.work import WorkState
from tests.support.manual import FENCED, PAGES, REPOSITORY

PROGRAM = typer.main.get_command(app)
DOCS = REPOSITORY / "docs"
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
# The program's name where a shell would run it, and not as a user, a namespace or a service.
INVOCATION = re.compile(
    r"(?:^|\$ |\$\(|bin/|-- )accelyard +([a-z-][^#|;&)\n]*)|^server +([a-z].*)", re.MULTILINE
)
OTHER_PROGRAMS_OPTIONS = {"--build-arg", "--cacert", "--convergence"}


def every_command(command=PROGRAM, path=()):
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, child in getattr(command, "commands", {}).items():
        yield from every_command(child, (*path, name))


def options_of(command):
    return {"--help", *(name for param in command.params for name in param.opts)}


def spans_of(page):
    prose = FENCED.sub("", page.read_text())
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]


def invocations(page):
    """Yield the arguments of each use of the program, also where prose leaves its name out."""
    blocks = [
        re.sub(r"^ +", "", text.replace("\\\n", ""), flags=re.MULTILINE)
        for language, text in FENCED.findall(page.read_text())
        if language in ("sh", "console")
    ]
    for text in blocks + spans_of(page):
        yield from (named or wrapped for named, wrapped in INVOCATION.findall(text))
    for span in spans_of(page):
        first, _, rest = span.partition(" ")
        if first in PROGRAM.commands and re.match(r"[a-z-]", rest):
            yield span


def mistake_in(arguments):
    command, words = PROGRAM, arguments.split()
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        if (word := words.pop(0)) not in command.commands:
            return f"no command {word}"
        command = command.commands[word]
    unknown = set(OPTION.findall(" ".join(words))) - options_of(command)
    return f"no option {sorted(unknown)}" if unknown else None


def test_every_command_and_option_that_a_page_shows_exists():
    shown = [(page.name, arguments) for page in PAGES for arguments in invocations(page)]

    assert len(shown) > 200
    assert [(*use, mistake) for use in shown if (mistake := mistake_in(use[1]))] == []
    assert mistake_in("device enable") == "no command enable"
    assert mistake_in("claim create gpu --soon") == "no option ['--soon']"


def test_every_option_that_prose_names_alone_exists():
    known = {option for _, command in every_command() for option in options_of(command)}
    spans = [span for page in DOCS.rglob("*.md") for span in spans_of(page)]
    named = {span.split()[0] for span in spans if OPTION.match(span)}

    assert named - known == OTHER_PROGRAMS_OPTIONS


def test_the_reference_lists_every_command():
    listed = spans_of(DOCS / "reference/commands.md")

    assert [name for name, _ in every_command() if f"accelyard {name}" not in listed] == []


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("Device states", DeviceState),
        ("Conditions", ConditionKind),
        ("Host states", HostTrouble),
        ("Cluster states", get_args(get_type_hints(Cluster)["state"])),
        ("Claim states", [*ClaimState, "overdue", "card_failed"]),
        ("ARQ states", ArqState),
        ("Work states", WorkState),
        ("The doctor's findings", list(FindingKind)),
    ],
)
def test_troubleshooting_has_a_row_for_each_state_and_finding(heading, names):
    page = (DOCS / "how-to/troubleshooting.md").read_text()
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    first_cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)

    assert set(re.findall(r"`(.+?)`", " ".join(first_cells))) == set(names)


def test_the_concepts_name_every_state_of_a_device():
    assert set(DeviceState) <= set(spans_of(DOCS / "explanation/concepts.md"))


def test_the_index_lists_every_page():
    linked = set(re.findall(r"\]\((.+?\.md)\)", (DOCS / "index.md").read_text()))

    assert linked | {"index.md"} == {str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md")}


def test_links_outside_the_site_lead_somewhere():
    """`make docs` checks the links of the pages under docs/."""
    for page in (page for page in PAGES if DOCS not in page.parents):
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page, path, anchor)
