"""A report as plain text."""

import textwrap
from collections.abc import Iterator

from fusewire._explain.lanes import Row, lay_out, width_of
from fusewire._explain.report import Kind, Remark, Report

_WIDTH = 100
_MARKS = {Kind.INPUT: "○", Kind.KERNEL: "●", Kind.LIBRARY: "■", Kind.ATEN: "□"}
# By whether the lane goes on, and then by whether the line goes left and right.
_JOINTS = {
    False: {(True, False): "┘", (False, True): "└", (True, True): "┴"},
    True: {(True, False): "┤", (False, True): "├", (True, True): "┼"},
}

# So that the rest stays on the screen.
_MOST_KERNELS_SHOWN = 6
_LINES_SHOWN = {"loops": 16, "llvm": 8, "cuda": 8}
_WHOLE_CODE = "For the whole code, print this object's code(), or pass --code to the command."


def render(report: Report) -> str:
    parts = [report.headline(), *(textwrap.fill(note, _WIDTH) for note in report.notes)]
    if report.steps:
        parts.append(_section("Steps", _picture(lay_out(report))))
    parts += [_section(heading, _remarks(remarks)) for heading, remarks in report.sections()]
    if kernels := report.kernels():
        if len(kernels) <= _MOST_KERNELS_SHOWN:
            parts += [
                _section(f"Kernel {title}", _openings(kernel.listings))
                for kernel, title in kernels.items()
            ]
        parts.append(_WHOLE_CODE)
    return "\n\n".join(parts)


def render_code(report: Report) -> str:
    return "\n".join(
        f"==== {title}: {kind}\n\n{text}"
        for kernel, title in report.kernels().items()
        for kind, text in kernel.listings.items()
    )


def _section(heading: str, lines: Iterator[str]) -> str:
    return "\n".join([heading, *(f"  {line}".rstrip() for line in lines)])


def _shortened(line: str) -> str:
    return line if len(line) <= _WIDTH - 2 else line[: _WIDTH - 3] + "…"


def _picture(rows: list[Row]) -> Iterator[str]:
    lanes = range(width_of(rows))
    name_width = max(len(row.step.name) for row in rows)
    for row in rows:
        step = row.step
        drawing = "".join(_cell(row, lane) for lane in lanes)
        group = f"group {step.group}" if step.group else ""
        label = f"{step.kind.value:<7}  {step.name:<{name_width}}  {group}"
        yield f"{drawing}{step.number or '':>3}  {label}"


def _cell(row: Row, lane: int) -> str:
    """Two characters: the lane, and the gap to its right."""
    joined = [row.lane, *row.reads]
    goes_left = min(joined) < lane <= max(joined)
    goes_right = min(joined) <= lane < max(joined)
    if lane == row.lane:
        mark = _MARKS[row.step.kind]
    elif lane in row.reads:
        mark = _JOINTS[lane in row.below][goes_left, goes_right]
    elif lane in row.above:
        mark = "│"
    else:
        mark = "─" if goes_right else " "
    return mark + ("─" if goes_right else " ")


def _remarks(remarks: list[Remark]) -> Iterator[str]:
    has_sources = any(remark.source.line for remark in remarks)
    previous = None
    for remark in remarks:
        if remark.source != previous and has_sources:
            yield _shortened(f"{remark.source.place}  {remark.source.text}")
        previous = remark.source
        indent = "    " if has_sources else ""
        yield from textwrap.wrap(
            remark.text, _WIDTH - 2, initial_indent=indent, subsequent_indent=indent + "  "
        )


def _openings(listings: dict[str, str]) -> Iterator[str]:
    for kind, text in listings.items():
        if kind not in _LINES_SHOWN:
            continue
        lines = [line for line in text.splitlines() if line.strip()]
        start = next((i for i, line in enumerate(lines) if line.rstrip().endswith("{")), 0)
        shown = lines[start : start + _LINES_SHOWN[kind]]
        yield f"{kind}:"
        yield from (_shortened(f"  {line}") for line in shown)
        if len(shown) < len(lines):
            yield f"  … ({len(lines)} lines in all)"
