"""Read the plain CEL selectors that say which cards a claim wants.

The scheduler alone evaluates CEL. This only chooses what to lend, and lends nothing on a guess.
"""

import re
from collections.abc import Iterable

from accelyard.kubernetes import values
from accelyard.model.lending.protocol import DRIVER
from accelyard.model.loans.on_demand import Request

_MIB = 1 << 20
_OURS = rf'"{re.escape(DRIVER)}"'
_TEXT = r'"[^"\\]*"'
_ATTRIBUTE = re.compile(
    rf"device\.attributes\[{_OURS}\]\.(type|vendor|model|shortModel)"
    rf"(=={_TEXT}|in\[{_TEXT}(?:,{_TEXT})*,?\])"
)
_MEMORY = re.compile(
    rf"device\.capacity\[{_OURS}\]\.memory\.(compareTo|isGreaterThan)"
    r'\(quantity\("([^"]+)"\)\)(>=0|>0|)'
)
# Whether the memory must be more than the quantity, for each way to compare them.
_IS_STRICT = {("compareTo", ">=0"): False, ("compareTo", ">0"): True, ("isGreaterThan", ""): True}
_ALWAYS = ("true", f'device.driver=="{DRIVER}"')


def parse(count: int, expressions: Iterable[str]) -> Request | None:
    """Return what they ask for together, or None if one has a form that is not known here."""
    among, least = [], 0
    for term in (term for each in expressions for term in _squeezed(each).split("&&")):
        bare = term[1:-1] if term.startswith("(") and term.endswith(")") else term
        if match := _ATTRIBUTE.fullmatch(bare):
            among.append((match[1], frozenset(re.findall('"([^"]*)"', match[2]))))
        elif match := _MEMORY.fullmatch(bare):
            size, is_strict = (
                values.quantity(match[2], most=1 << 60),
                _IS_STRICT.get((match[1], match[3])),
            )
            if size is None or is_strict is None:
                return None
            least = max(least, -(-(size + is_strict) // _MIB))
        elif bare not in _ALWAYS:
            return None
    return Request(count, tuple(among), least)


def _squeezed(expression: str) -> str:
    """Drop the white space outside strings, and write all strings in double quotes."""
    parts = expression.replace("'", '"').split('"')
    return '"'.join(part if at % 2 else "".join(part.split()) for at, part in enumerate(parts))
