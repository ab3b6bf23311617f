"""Read YAML within limits, into values that know their line and their key."""

import difflib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from accelyard.model.errors import AccelyardError, Conflict, Invalid, NotFound, quoted

MAX_BYTES = 2 << 20
MAX_DEPTH = 12
# What an alias stands for counts each time that it is used.
MAX_VALUES = 200_000
MAX_MISTAKES = 20

_NULLS = ("", "~", "null", "Null", "NULL")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Mistake(Invalid):
    """Its message already says where in the file it is."""


@dataclass(frozen=True, slots=True)
class Node:
    """One value. Every scalar is text, so that a name such as `no` or `010` means what it says."""

    value: "str | list[Node] | dict[str, Node] | None"
    line: int
    path: str = ""

    def located(self, message: object) -> str:
        return f"Line {self.line}{', ' if self.path else ''}{self.path}: {message}"

    def mistake(self, message: object) -> Mistake:
        return Mistake(self.located(message))

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self._expected("one value")
        return self.value

    def flag(self) -> bool:
        if (truth := _TRUTHS.get(self.text().strip().lower())) is None:
            raise self._expected("true or false")
        return truth

    def count(self, most: int) -> int:
        digits = self.text().strip()
        if not re.fullmatch("[0-9]{1,9}", digits) or int(digits) > most:
            raise self._expected(f"a whole number from 0 to {most}")
        return int(digits)

    def items(self) -> "list[Node]":
        if not isinstance(self.value, list):
            raise self._expected("a list")
        return [replace(item, path=f"{self.path}[{n}]") for n, item in enumerate(self.value)]

    def one_or_more(self) -> "list[Node]":
        return [self] if isinstance(self.value, str) else self.items()

    def entries(self) -> "dict[str, Node]":
        """Return a mapping whose keys are names that the writer chose."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self._expected("keys with values")
        start = f"{self.path}." if self.path else ""
        return {
            key: replace(item, path=start + (key if key.isprintable() else quoted(key))[:80])
            for key, item in self.value.items()
        }

    def fields(self, *known: str, required: tuple[str, ...] = ()) -> "dict[str, Node]":
        """Return a mapping whose keys are among `known`. A key with no value is left out."""
        spellings = {_plain(name): name for name in known}
        found: dict[str, Node] = {}
        for key, item in self.entries().items():
            if not (name := spellings.get(_plain(key))):
                close = difflib.get_close_matches(key[:80].lower(), known, 1)
                hint = f"Did you mean {close[0]}?" if close else f"Use {', '.join(known)}."
                raise item.mistake(f"There is no such key here. {hint}")
            if found.setdefault(name, item) is not item:
                raise item.mistake(f"It is also given on line {found[name].line}.")
        found = {name: item for name, item in found.items() if item.value is not None}
        if missing := [name for name in required if name not in found]:
            raise self.mistake(f"It needs {' and '.join(missing)}.")
        return found

    def _expected(self, what: str) -> Mistake:
        kinds = {list: "a list", dict: "keys with values", type(None): "nothing"}
        return self.mistake(
            f"Expected {what}, but found {kinds.get(type(self.value)) or quoted(self.value)}."
        )


class Mistakes:
    """Collects what is wrong with a file, so that one run tells of all of it."""

    def __init__(self) -> None:
        self._found: list[tuple[int, str]] = []
        self._only_conflicts = True

    @contextmanager
    def at(self, node: Node) -> Iterator[None]:
        try:
            yield
        except (Invalid, NotFound, Conflict) as error:
            message = str(error) if isinstance(error, Mistake) else node.located(error)
            self._found.append((node.line, message))
            self._only_conflicts &= isinstance(error, Conflict)

    def refuse_if_any(self) -> None:
        if not self._found:
            return
        lines = list(dict.fromkeys(message for _, message in sorted(self._found)))
        if len(lines) > MAX_MISTAKES:
            lines[MAX_MISTAKES:] = [f"There are {len(lines) - MAX_MISTAKES} more."]
        kind: type[AccelyardError] = Conflict if self._only_conflicts else Invalid
        raise kind("\n".join(["The file cannot be applied, so nothing was changed.", *lines]))


def decode(data: bytes) -> str:
    _check_size(len(data))
    try:
        return data.decode("utf-8-sig")
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise Invalid(f"Line {line}: The file is not UTF-8 text. Save it as UTF-8.") from None


def parse(text: str, first_line: int = 1) -> Node:
    """Return the one document of a file. JSON is YAML too."""
    import yaml  # This import would slow the server's start down.

    _check_size(len(text.encode(errors="replace")))
    builder, line = _Builder(), first_line
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            line = event.start_mark.line + first_line if event.start_mark else line
            if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
                raise Node(None, line).mistake("Tags are not read. Put a value with ! in quotes.")
            if isinstance(event, yaml.ScalarEvent):
                is_null = not event.style and event.value in _NULLS
                builder.scalar(Node(None if is_null else event.value, line), event.anchor)
            elif isinstance(event, yaml.AliasEvent):
                builder.alias(event.anchor or "", line)
            elif isinstance(event, yaml.CollectionStartEvent):
                builder.open(isinstance(event, yaml.MappingStartEvent), line, event.anchor)
            elif isinstance(event, yaml.CollectionEndEvent):
                builder.close()
    except yaml.MarkedYAMLError as error:
        marks = [
            mark.line + first_line for mark in (error.problem_mark, error.context_mark) if mark
        ]
        begun = f", {error.context} from line {marks[-1]}" if len(set(marks)) > 1 else ""
        problem = f"This is not YAML: {str(error.problem)[:200]}{begun}."
        if re.search("[\t\xa0]", text):
            problem += " The file has tabs or no-break spaces, which YAML does not take for spaces."
        raise Node(None, marks[0]).mistake(problem) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + first_line
        raise Node(None, line).mistake("It has a control character.") from None
    except Mistake:
        raise
    except (ValueError, OverflowError):  # PyYAML lets these out for an escape such as \UFFFFFFFF.
        raise Node(None, line).mistake("A number or an escape near here is too large.") from None
    documents = [node for node in builder.documents if node.value is not None]
    if not documents:
        raise Invalid("The file is empty.")
    if documents[1:]:
        raise documents[1].mistake("A second document begins. A file may have only one.")
    return documents[0]


@dataclass
class _Open:
    is_mapping: bool
    line: int
    anchor: str | None
    values_before: int
    children: list[Node]


class _Builder:
    """Builds nodes from the parser's events, without recursion, and counts as it goes."""

    def __init__(self) -> None:
        self.documents: list[Node] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._values = 0

    def scalar(self, node: Node, anchor: str | None) -> None:
        text = node.value if isinstance(node.value, str) else ""
        if _UNSTORABLE.search(text):
            raise node.mistake("It has a NUL character, or half of a surrogate pair.")
        # A long text counts as several values, lest aliases multiply it.
        self._count(size := 1 + len(text) // 100, node.line)
        self._add(node, anchor, size)

    def alias(self, anchor: str, line: int) -> None:
        if anchor not in self._anchors:
            raise Node(None, line).mistake(f"No finished value has the anchor {quoted(anchor)}.")
        node, size = self._anchors[anchor]
        self._count(size, line)
        self._add(replace(node, line=line), None, size)

    def open(self, is_mapping: bool, line: int, anchor: str | None) -> None:
        if len(self._open) == MAX_DEPTH:
            raise Node(None, line).mistake(f"It is nested more than {MAX_DEPTH} deep.")
        self._open.append(_Open(is_mapping, line, anchor, self._values, []))
        self._count(1, line)

    def close(self) -> None:
        done = self._open.pop()
        value = _mapping(done.children) if done.is_mapping else done.children
        self._add(Node(value, done.line), done.anchor, self._values - done.values_before)

    def _add(self, node: Node, anchor: str | None, size: int) -> None:
        if anchor:
            self._anchors[anchor] = node, size
        (self._open[-1].children if self._open else self.documents).append(node)

    def _count(self, more: int, line: int) -> None:
        self._values += more
        if self._values > MAX_VALUES:
            raise Node(None, line).mistake(
                f"The file has more than {MAX_VALUES} values, with its aliases written out."
            )


def _mapping(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, item in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.mistake("A key must be text.")
        if (name := key.value.strip()) == "<<":
            for source in item.value if isinstance(item.value, list) else [item]:
                merged = source.entries() | merged
        elif name in own:
            raise key.mistake(f"{quoted(name)} is also given on line {own[name].line}.")
        else:
            own[name] = replace(item, line=key.line)
    return merged | own


def _plain(key: str) -> str:
    return re.sub("[-_ ]", "", key.lower())


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Invalid(f"The file is larger than {MAX_BYTES >> 20} MiB. Split it.")
