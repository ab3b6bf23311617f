"""Refuse overrides that would not do what their author meant."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

from accelyard.auth.policy_files import Override
from accelyard.model.errors import BadConfiguration, quoted

LOG = logging.getLogger(__name__)

# Names that older releases of Cyborg had. They guard nothing here.
_RETIRED = ("cyborg:fpga:*", "system_*")
# What may stand before a colon: oslo.policy's own checks, and what a token tells of its user.
_KINDS = frozenset(
    {"role", "rule", "http", "https", "roles", "is_admin", "is_admin_project", "is_public_api"}
    | {"user_id", "user_domain_id", "project_id", "project_domain_id", "domain_id"}
    | {"has_quota"}
    | {"system", "system_scope", "service_roles", "service_user_id", "service_project_id"}
    | {"service_user_domain_id", "service_project_domain_id"}
)
_LITERAL = re.compile(r"'[^']*'|\"[^\"]*\"|True|False|None|[0-9]+")
_VALUE = re.compile(r"(%\([\w.:]+\)s|[^%\s'\"])+")
_WORDS = {"and": "&", "or": "&", "not": "~", "@": "x", "!": "x"}
# A check is x, `not` is ~, and both `and` and `or` are &.
_REDUCIBLE = re.compile(r"~x|x&x|\(x\)")
_SEPARATOR = re.compile(r"[-_./ ]")
MAX_CHECK = 4096


def require_sound(overrides: Sequence[Override], defaults: Mapping[str, str]) -> None:
    """Raise for a check that cannot be parsed, an undefined rule, a cycle or a misspelt name."""
    last = {rule.name: rule for rule in overrides}
    for rule in overrides:
        _require_syntax(rule)
    checks = {**defaults, **{name: rule.check for name, rule in last.items()}}
    references = {name: set(_references(check)) for name, check in checks.items()}
    referred_to = set[str]().union(*references.values())
    for rule in last.values():
        for name in sorted(references[rule.name] - checks.keys()):
            raise BadConfiguration(
                f"{rule.where}: there is no rule {quoted(name)}.{_hint(name, checks, 0.6)}"
            )
        if rule.name not in defaults and rule.name not in referred_to:
            _check_unused(rule, defaults)
    try:
        TopologicalSorter(references).prepare()
    except CycleError as error:
        rule = next(last[name] for name in error.args[1] if name in last)
        raise BadConfiguration(f"{rule.where}: {quoted(rule.name)} refers to itself.") from None


def _tokens(check: str) -> Iterator[str]:
    """Split as oslo.policy does: at white space, with brackets only at the ends of a word."""
    for word in check.split():
        inner = word.lstrip("(")
        core = inner.rstrip(")")
        yield from "(" * (len(word) - len(inner))
        yield from filter(None, [core])
        yield from ")" * (len(inner) - len(core))


def _references(check: str) -> Iterator[str]:
    return (token.removeprefix("rule:") for token in _tokens(check) if token.startswith("rule:"))


def _require_syntax(rule: Override) -> None:
    """Refuse a check that oslo.policy could not parse.

    It would take a word that it cannot read for false, which `not` turns into permission.
    """
    if len(rule.check) > MAX_CHECK:
        raise BadConfiguration(f"{rule.where}: a rule may have {MAX_CHECK} characters.")
    shape = "".join(_symbol(rule, token) for token in _tokens(rule.check))
    while (reduced := _REDUCIBLE.sub("x", shape)) != shape:
        shape = reduced
    if rule.check and shape != "x":
        raise BadConfiguration(
            f"{rule.where}: {quoted(rule.check)} must be checks joined by `and` or `or`, "
            "with brackets in pairs."
        )


def _symbol(rule: Override, token: str) -> str:
    if token in ("(", ")") or token.lower() in _WORDS:
        return _WORDS.get(token.lower(), token)
    kind, _, value = token.partition(":")
    is_list = kind == "role" and "," in value
    if (kind in _KINDS or _LITERAL.fullmatch(kind)) and _VALUE.fullmatch(value) and not is_list:
        return "x"
    raise BadConfiguration(
        f"{rule.where}: {quoted(token)} is not a check, such as role:admin or rule:admin_api."
    )


def _check_unused(rule: Override, defaults: Collection[str]) -> None:
    if any(fnmatchcase(rule.name, pattern) for pattern in _RETIRED):
        return
    problem = f"{rule.where}: nothing uses a rule {quoted(rule.name)}."
    if (hint := _hint(rule.name, defaults, 0.8)) or ":" in rule.name:
        raise BadConfiguration(problem + (hint or " docs/reference/policy.md lists the rules."))
    LOG.warning("%s", problem)


def _hint(name: str, known: Collection[str], cutoff: float) -> str:
    name = name.strip().lower()
    action = name.removeprefix("cyborg:").removeprefix("accelyard:")
    ending = _SEPARATOR.sub(":", f":{action}")
    similar = [
        known_name
        for known_name in known
        if ":" in known_name and _SEPARATOR.sub(":", known_name).endswith(ending)
    ][:2]
    similar = similar or get_close_matches(name, known, 1, cutoff)
    return f" Did you mean {' or '.join(similar)}?" if similar else ""
