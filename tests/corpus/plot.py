"""Draws cumulative tokens against repository number as SVG, one panel for each refactor."""

import math
from html import escape
from typing import NamedTuple

PANEL, HEIGHT = 330, 300
LEFT, RIGHT, TOP, BOTTOM = 58, 315, 32, 220
LEARNING, ALONE = 'stroke="#0072b2"', 'stroke="#d55e00"'
ESTIMATED, RECIPE = f'{ALONE} stroke-dasharray="5 4"', 'stroke="#555" stroke-dasharray="1 3"'
LEGEND = {
    "with learning": LEARNING,
    "agent alone": ALONE,
    "agent alone, estimated from the sample": ESTIMATED,
    "first recipe admitted": RECIPE,
}


class Panel(NamedTuple):
    title: str
    learning: list[int]
    alone: list[int]
    # The number of repositories that had finished when the first recipe was admitted.
    first_recipe: int | None


def label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def line(points: list[tuple[float, float]], style: str, width: int = 2) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke-width="{width}" {style}/>'


def ticks(most: float) -> range:
    power = 10 ** max(0, math.floor(math.log10(max(most, 1) / 6)))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= most)
    return range(0, max(math.ceil(most / step), 1) * step + 1, step)


def draw(panel: Panel) -> list[str]:
    count, sampled = max(len(panel.learning), len(panel.alone)) - 1, len(panel.alone) - 1
    estimate = panel.alone[-1] * count / sampled if 0 < sampled < count else 0
    across, up = ticks(count), ticks(max([estimate, *panel.learning, *panel.alone]))

    def place(number: float, spent: float) -> tuple[float, float]:
        return LEFT + (RIGHT - LEFT) * number / across[-1], BOTTOM - (BOTTOM - TOP) * spent / up[-1]

    middle = (LEFT + RIGHT) / 2
    parts = [label(middle, 18, f"{panel.title}: cumulative tokens"), label(middle, BOTTOM + 34, "repository number")]
    for spent in up:
        parts.append(line([place(0, spent), place(across[-1], spent)], 'stroke="#ddd"', 1))
        parts.append(label(LEFT - 6, place(0, spent)[1] + 4, f"{spent / 1000:,g}k" if spent else "0", "end"))
    parts += [label(place(number, 0)[0], BOTTOM + 16, str(number)) for number in across]
    if panel.first_recipe is not None:
        parts.append(line([place(panel.first_recipe, 0), place(panel.first_recipe, up[-1])], RECIPE))
    if estimate:
        parts.append(line([place(sampled, panel.alone[-1]), place(count, estimate)], ESTIMATED))
    for series, style in ((panel.alone, ALONE), (panel.learning, LEARNING)):
        if series:
            parts.append(line([place(*point) for point in enumerate(series)], style))
    return parts


def svg(panels: list[Panel]) -> str:
    width = PANEL * max(len(panels), 3)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {HEIGHT}" font-family="sans-serif" font-size="12">',
        "<title>Cumulative tokens against repository number</title>",
        f'<rect width="{width}" height="{HEIGHT}" fill="white"/>',
    ]
    for index, panel in enumerate(panels):
        parts += [f'<g transform="translate({index * PANEL})">', *draw(panel), "</g>"]
    x, y = LEFT, HEIGHT - 18
    for text, style in LEGEND.items():
        parts += [line([(x, y), (x + 24, y)], style), label(x + 30, y + 4, text, "start")]
        x += 60 + 7 * len(text)
    return "\n".join([*parts, "</svg>\n"])
