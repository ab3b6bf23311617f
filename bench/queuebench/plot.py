"""Draw the month's figures as an SVG: a panel of bars for each, and a row for each rule."""

from collections.abc import Mapping
from html import escape

from rig.text import number
from rig.timing import Figures
from scale.plot import FAINT, INK, LINE

LABELS, PANEL, BAR, ROW, TOP = 175, 230, 170, 30, 70
_PANELS = {
    "use": "Cards in use, %",
    "light_mean": "Light users' mean wait, h",
    "large_longest": "Large requests' longest wait, h",
}


def svg(title: str, by_rule: Mapping[str, Figures]) -> str:
    width, height = LABELS + PANEL * len(_PANELS), TOP + ROW * len(by_rule) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        f' role="img" font-family="sans-serif" font-size="12" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(width / 2, 22, title, 'font-size="14" text-anchor="middle"'),
    ]
    for row, rule in enumerate(by_rule):
        parts.append(_text(LABELS - 10, TOP + ROW * row + 14, rule, 'text-anchor="end"'))
    for column, (name, heading) in enumerate(_PANELS.items()):
        left = LABELS + PANEL * column
        most = 100 if name == "use" else max(figures[name] for figures in by_rule.values())
        parts.append(_text(left, TOP - 14, heading, 'font-weight="bold"'))
        for row, (rule, figures) in enumerate(by_rule.items()):
            top, length = TOP + ROW * row, round(BAR * figures[name] / most, 1)
            colour = LINE if rule.startswith("Accelyard") else FAINT
            parts.append(f'<path d="M{left} {top}h{length}v20H{left}z" fill="{colour}"/>')
            parts.append(_text(left + length + 5, top + 14, number(figures[name])))
    return "\n".join([*parts, "</svg>", ""])


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(words)}</text>'
