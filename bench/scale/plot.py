"""Draw cost against fleet size as an SVG: a panel for each operation, each from zero."""

import math
from collections.abc import Iterator, Mapping
from html import escape

from rig.text import number

PANEL, HEIGHT = 280, 290
LEFT, RIGHT, TOP, BOTTOM = 40, 250, 75, 235
INK, FAINT, LINE = "#24292f", "#8c959f", "#0969da"


def svg(title: str, costs: Mapping[str, Mapping[int, float]], allowed: float) -> str:
    """`costs` has milliseconds by operation and hosts. `allowed` is times the smallest fleet's."""
    width = PANEL * len(costs) + 40
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {HEIGHT}" width="{width}"'
        f' role="img" font-family="sans-serif" font-size="12" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{width}" height="{HEIGHT}" fill="white"/>',
        _text(width / 2, 22, title, 'font-size="14"'),
    ]
    for index, (name, points) in enumerate(costs.items()):
        group = f'<g transform="translate({index * PANEL + 15})">'
        parts += [group, *_panel(name, dict(sorted(points.items())), allowed), "</g>"]
    return "\n".join([*parts, "</svg>", ""])


def _panel(name: str, points: Mapping[int, float], allowed: float) -> Iterator[str]:
    fewest, limit = min(points), allowed * points[min(points)]
    span, highest = math.log(max(points) / fewest) or 1, max(limit, *points.values())

    def x(hosts: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(hosts / fewest) / span, 1)

    def y(cost: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * cost / highest, 1)

    middle = (LEFT + RIGHT) / 2
    yield _text(middle, TOP - 25, name, 'font-weight="bold"')
    yield f'<path d="M{LEFT} {BOTTOM}H{RIGHT}" stroke="{INK}"/>'
    yield _text(LEFT - 12, BOTTOM + 4, "0")
    yield f'<path d="M{LEFT} {y(limit)}H{RIGHT}" stroke="{FAINT}" stroke-dasharray="4"/>'
    yield _text(RIGHT + 20, y(limit) + 4, f"{allowed:g}x", f'fill="{FAINT}"')
    course = " ".join(f"{x(hosts)},{y(cost)}" for hosts, cost in points.items())
    yield f'<polyline points="{course}" fill="none" stroke="{LINE}" stroke-width="2"/>'
    for hosts, cost in points.items():
        yield f'<circle cx="{x(hosts)}" cy="{y(cost)}" r="3.5" fill="{LINE}"/>'
        yield _text(x(hosts), y(cost) - 9, number(cost))
        yield _text(x(hosts), BOTTOM + 18, f"{hosts:,}")
    yield _text(middle, BOTTOM + 38, "hosts, on a log scale", f'fill="{FAINT}"')


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="middle" {style}>{escape(words)}</text>'
