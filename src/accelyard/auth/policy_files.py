"""Find and read an operator's policy files.

They are not left to oslo.policy, in which a mistake in a file can let everyone in.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from accelyard.config.files import MAX_BYTES, Config
from accelyard.model.errors import BadConfiguration, quoted

SECTION = "oslo_policy"
_STRING = "tag:yaml.org,2002:str"
_QUOTES = ("'", '"')
_OTHER_NAMES = ("policy.yml", "policy.json", "policy.yaml.txt", "policy.YAML", "Policy.yaml")


class Override(NamedTuple):
    name: str
    check: str
    path: Path
    line: int

    @property
    def where(self) -> str:
        return f"The policy file {self.path}, line {self.line}"


class PolicyFiles:
    """Finds the policy files. Relative names are looked for only beside the configuration files."""

    def __init__(self, config: Config) -> None:
        self._locate = config.locate
        self._file = config.text(SECTION, "policy_file")
        self._folders = config.repeated(SECTION, "policy_dirs")

    def contents(self) -> list[tuple[Path, bytes]]:
        """Read the files that are there now. A later one wins."""
        try:
            return [(path, _read(path)) for path in self._paths()]
        except OSError as error:
            raise BadConfiguration(
                f"Cannot read the policy at {error.filename}: {error.strerror}."
            ) from None

    def _paths(self) -> Iterator[Path]:
        if self._file:
            yield self._named("policy_file", self._file)
        elif usual := self._existing("policy.yaml"):
            yield usual
        elif other := next(filter(None, map(self._existing, _OTHER_NAMES)), None):
            raise BadConfiguration(
                f"The policy file {other} would be ignored. Rename it to policy.yaml, "
                f"or name it in [{SECTION}] policy_file."
            )
        named = [self._named("policy_dirs", name) for name in self._folders]
        usual_folder = self._existing("policy.d")
        for folder in named or ([usual_folder] if usual_folder else []):
            visible = (path for path in folder.iterdir() if not path.name.startswith("."))
            yield from sorted(path for path in visible if not path.is_dir())

    def _named(self, option: str, name: str) -> Path:
        if path := self._existing(name):
            return path
        raise BadConfiguration(
            f"[{SECTION}] {option}: {self._locate(name) or name} was not found. "
            "For the default rules, remove the option."
        )

    def _existing(self, name: str) -> Path | None:
        """Return the path if it exists.

        A broken link counts, so that it is an error and not a silent return to the defaults.
        """
        path = self._locate(name)
        return path if path and os.path.lexists(path) else None


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise BadConfiguration(f"The policy file {path} is longer than {MAX_BYTES >> 20} MiB.")
    return content


def parse(path: Path, content: bytes) -> list[Override]:
    """Return the rules of one file.

    YAML's nodes are read, since its values hide what was typed.
    """
    overrides: dict[str, Override] = {}
    for key, value in _pairs(path, content):
        texts = (node.value if isinstance(node, yaml.ScalarNode) else "" for node in (key, value))
        name, check = texts
        rule = Override(name=name, check=check, path=path, line=key.start_mark.line + 1)
        # A bare ! is a tag on nothing, and oslo.policy lets everyone pass an empty rule.
        is_bare = isinstance(value, yaml.ScalarNode) and not (check or value.style in _QUOTES)
        if value.tag != _STRING or is_bare:
            raise BadConfiguration(
                f"{rule.where}: the value of {quoted(name)} must be a string. "
                'Write "!", with the quotes, for nobody, and "@" for everybody.'
            )
        if (first := overrides.setdefault(name, rule)).check != check:
            raise BadConfiguration(f"{rule.where}: line {first.line} has set {quoted(name)} too.")
    return list(overrides.values())


def _pairs(path: Path, content: bytes) -> list[tuple[yaml.Node, yaml.Node]]:
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.reader.ReaderError:
        raise BadConfiguration(f"The policy file {path} is not text: save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadConfiguration(
            f"The policy file {path}{line}, is not valid YAML: {error.problem}. "
            'Write each rule as "name": "check".'
        ) from None
    except RecursionError:
        raise BadConfiguration(f"The policy file {path} is nested too deeply.") from None
    except (ValueError, OverflowError):  # PyYAML lets these out for an escape such as \UFFFFFFFF.
        raise BadConfiguration(
            f"The policy file {path} has a number or an escape that is too large."
        ) from None
    if root is None or root.value == "":
        return []
    if not isinstance(root, yaml.MappingNode):
        raise BadConfiguration(f'The policy file {path} must have lines such as "name": "check".')
    return list(root.value)
