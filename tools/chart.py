"""Draws docs/speed.svg from the tables of whole models in docs/performance.md."""

import itertools
import math
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
CHART = DOCS / "speed.svg"

_TITLE = "Speed-up over the fastest peer on each model"
_PANELS = ("CPU, float32", "GPU, bfloat16")  # Each is the first heading of its table.
_COLOURS = {"fusewire.load": "#08519c", "torch.compile": "#9ecae1"}  # By the column's heading.

_WIDTH = 720
_LEFT, _TOP = 140, 86  # Of the first panel's bars.
_PANEL_WIDTH = 290
_LONGEST_BAR = 250
_ROW_HEIGHT = 30
_BAR_HEIGHT = 12

SpeedUps = dict[str, list[float]]  # By model, with one for each of the colours.


def read_speed_ups(page: str, panel: str) -> SpeedUps:
    """From the cells that have a time and then a speed-up, as in "20.8 (1.17x)"."""
    lines = itertools.dropwhile(lambda line: not line.startswith(f"| {panel} |"), page.splitlines())
    headings, _, *rows = (_cells(line) for line in itertools.takewhile(bool, lines))
    columns = [headings.index(interface) for interface in _COLOURS]
    speed_ups = {}
    for row in rows:
        matches = [re.search(r"\(([\d.]+)x\)", row[column]) for column in columns]
        if all(matches):
            speed_ups[row[0]] = [float(match[1]) for match in matches if match]
    return speed_ups


def _cells(line: str) -> list[str]:
    return [cell.strip(" `") for cell in line.strip("|").split("|")]


def render(panels: dict[str, SpeedUps]) -> str:
    models = list(next(iter(panels.values())))
    highest = math.ceil(max(max(row) for panel in panels.values() for row in panel.values()))
    height = _TOP + len(models) * _ROW_HEIGHT + 26

    shapes = [_box(0, 0, _WIDTH, height, "white"), _text(_WIDTH / 2, 22, _TITLE, size=15)]
    shapes += _legend()
    for position, model in enumerate(models):
        y = _TOP + position * _ROW_HEIGHT + 19
        shapes.append(_text(_LEFT - 8, y, model, anchor="end"))
    for position, (title, speed_ups) in enumerate(panels.items()):
        left = _LEFT + position * _PANEL_WIDTH
        shapes.append(_text(left + _LONGEST_BAR / 2, _TOP - 10, title, size=13))
        shapes += _panel(left, [speed_ups[model] for model in models], highest)

    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="sans-serif">'
    )
    return "\n".join([opening, *shapes, "</svg>", ""])


def _legend() -> list[str]:
    shapes = []
    for position, (interface, colour) in enumerate(_COLOURS.items()):
        left = _WIDTH / 2 + (position - 1) * 120
        shapes += [_box(left, 36, 12, 12, colour), _text(left + 18, 46, interface, anchor="start")]
    return shapes


def _panel(left: float, rows: list[list[float]], highest: int) -> list[str]:
    unit = _LONGEST_BAR / highest
    height = len(rows) * _ROW_HEIGHT
    shapes = []
    for level in range(highest + 1):
        x = left + level * unit
        shapes.append(_box(x, _TOP, 1, height, "#d95f02" if level == 1 else "#e0e0e0"))
        shapes.append(_text(x, _TOP + height + 16, f"{level}x"))
    for position, row in enumerate(rows):
        top = _TOP + position * _ROW_HEIGHT + 3
        for speed_up, colour in zip(row, _COLOURS.values(), strict=True):
            length = speed_up * unit
            label_start = left + max(length, unit) + 4  # Clear of the line at 1x.
            shapes.append(_box(left, top, length, _BAR_HEIGHT - 1, colour))
            shapes.append(_text(label_start, top + 9, f"{speed_up:.2f}x", size=10, anchor="start"))
            top += _BAR_HEIGHT
    return shapes


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.1f}" height="{height:.0f}"'
    return f'<rect x="{x:.1f}" y="{y:.0f}" {size} fill="{colour}"/>'


def _text(x: float, y: float, words: str, size: int = 12, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" font-size="{size}" text-anchor="{anchor}">{words}</text>'


def current_chart() -> str:
    page = (DOCS / "performance.md").read_text()
    return render({panel: read_speed_ups(page, panel) for panel in _PANELS})


if __name__ == "__main__":
    CHART.write_text(current_chart())
