"""Draws docs/speed.svg from the first table of figures in docs/performance.md."""

import itertools
import math
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
CHART = DOCS / "speed.svg"

_TABLE_HEADING = "| Speed-up | small | medium | large |"
_COLOURS = {"small": "#9ecae1", "medium": "#4292c6", "large": "#08519c"}  # By size of input.
_TITLE = "Speed-up over the better of stock TorchScript and Inductor"

_WIDTH, _HEIGHT = 720, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 700, 70, 265  # Of the area that the bars stand in.
_BAR_WIDTH = 42

SpeedUps = dict[str, list[float]]  # By device and dtype, with one for each size.


def read_speed_ups(page: str) -> SpeedUps:
    lines = page.splitlines()
    body = lines[lines.index(_TABLE_HEADING) + 2 :]
    speed_ups = {}
    for line in itertools.takewhile(bool, body):
        label, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        speed_ups[label] = [float(cell.removesuffix("x")) for cell in cells]
    return speed_ups


def render(speed_ups: SpeedUps) -> str:
    highest = math.ceil(max(max(row) for row in speed_ups.values()))
    unit = (_BOTTOM - _TOP) / highest
    group_width = (_RIGHT - _LEFT) / len(speed_ups)

    shapes = [_box(0, 0, _WIDTH, _HEIGHT, "white"), _text(_WIDTH / 2, 24, _TITLE, size=15)]
    shapes += _legend()
    for level in range(highest + 1):
        y = _BOTTOM - level * unit
        shapes.append(_box(_LEFT, y, _RIGHT - _LEFT, 1, "#d95f02" if level == 1 else "#e0e0e0"))
        shapes.append(_text(_LEFT - 16, y + 4, f"{level}x"))
    for position, (label, row) in enumerate(speed_ups.items()):
        shapes += _group(_LEFT + (position + 0.5) * group_width, label, row, unit)

    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        'font-family="sans-serif" text-anchor="middle">'
    )
    return "\n".join([opening, *shapes, "</svg>", ""])


def _legend() -> list[str]:
    shapes = []
    for position, (size, colour) in enumerate(_COLOURS.items()):
        centre = _WIDTH / 2 + (position - 1) * 130
        shapes += [_box(centre - 58, 38, 12, 12, colour), _text(centre + 6, 48, f"{size} inputs")]
    return shapes


def _group(centre: float, label: str, row: list[float], unit: float) -> list[str]:
    shapes = [_text(centre, _BOTTOM + 20, label, size=13)]
    left = centre - len(row) * _BAR_WIDTH / 2
    for speed_up, colour in zip(row, _COLOURS.values(), strict=True):
        top = _BOTTOM - speed_up * unit
        shapes.append(_box(left + 1, top, _BAR_WIDTH - 2, _BOTTOM - top, colour))
        shapes.append(_text(left + _BAR_WIDTH / 2, top - 5, f"{speed_up:.2f}x"))
        left += _BAR_WIDTH
    return shapes


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.0f}" height="{height:.1f}"'
    return f'<rect x="{x:.0f}" y="{y:.1f}" {size} fill="{colour}"/>'


def _text(x: float, y: float, words: str, size: int = 12) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" font-size="{size}">{words}</text>'


def current_chart() -> str:
    return render(read_speed_ups((DOCS / "performance.md").read_text()))


if __name__ == "__main__":
    CHART.write_text(current_chart())
