"""A report as plain text."""

import textwrap
from collections.abc import Iterable, Iterator

from fusewire._explain import findings
from fusewire._explain.findings import Cost, Remark, duration, share
from fusewire._explain.lanes import Row, lay_out, width_of
from fusewire._explain.report import Kind, Report
from fusewire._explain.source_lines import SourceLine

# A screen, in characters.
_WIDTH = 100
_HEIGHT = 40

_MOST_RANKED = 8
_MARKS = {Kind.INPUT: "○", Kind.KERNEL: "●", Kind.LIBRARY: "■", Kind.ATEN: "□"}
# By whether the lane goes on, and then by whether the line goes left and right.
_JOINTS = {
    False: {(True, False): "┘", (False, True): "└", (True, True): "┴"},
    True: {(True, False): "┤", (False, True): "├", (True, True): "┼"},
}
_MORE = (
    "This object's details() and code() give the rest, as do the command's --details and --code."
)


def render(report: Report) -> str:
    """The details if they fit a screen, and else a summary that does."""
    if len(report.steps) < _HEIGHT and _fits(details := render_details(report)):
        return details
    for ranked in range(_MOST_RANKED, 0, -1):
        if _fits(summary := _render_summary(report, ranked)):
            break
    return summary


def render_details(report: Report) -> str:
    parts = _opening(report)
    if report.steps:
        parts.append(_section("Steps", _picture(report)))
    if left := findings.left_to_aten(report):
        parts.append(_section("Left to ATen", _ranking(report, left, is_brief=False)))
    parts += [_section(name, _remarks(remarks)) for name, remarks in findings.sections(report)]
    return "\n\n".join(parts)


def render_code(report: Report) -> str:
    return "\n".join(
        f"==== {title}: {kind}\n\n{text}"
        for kernel, title in findings.kernels_of(report.steps).items()
        for kind, text in kernel.listings.items()
    )


def _fits(text: str) -> bool:
    lines = text.splitlines()
    return len(lines) <= _HEIGHT and max(map(len, lines)) <= _WIDTH


def _opening(report: Report) -> list[str]:
    lines = f"{findings.headline(report)}\n{findings.total_time(report)}"
    return [lines, *(textwrap.fill(note, _WIDTH) for note in report.notes)]


def _render_summary(report: Report, ranked: int) -> str:
    parts = _opening(report)
    if slowest := findings.slowest_steps(report):
        parts.append(_section("Slowest steps", _steps_in_brief(report, slowest, ranked)))
    if left := findings.left_to_aten(report):
        lines = _ranking(report, findings.first_of(left, ranked), is_brief=True)
        parts.append(_section("Left to ATen", lines))
    return "\n\n".join([*parts, _MORE])


def _section(heading: str, lines: Iterable[str]) -> str:
    return "\n".join([heading, *(f"  {line}".rstrip() for line in lines)])


def _shortened(line: str) -> str:
    return line if len(line) <= _WIDTH - 2 else line[: _WIDTH - 3] + "…"


def _quoted(source: SourceLine) -> str:
    return f"{source.place}  {source.text}"


def _places(sources: list[SourceLine]) -> str:
    others = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    return f"{sources[0].place}{others}" if sources else ""


def _time(report: Report, seconds: float | None) -> str:
    words = ("", "") if seconds is None else (duration(seconds), share(report, seconds))
    return f"{words[0]:>9} {words[1]:>4}  "


def _steps_in_brief(report: Report, costs: list[Cost], ranked: int) -> Iterator[str]:
    shown = findings.first_of(costs, ranked)
    width = min(max(len(cost.text) for cost in shown), _WIDTH // 2)
    for cost in shown:
        text = cost.text
        if len(text) > width:  # Its end tells how often it ran.
            text = f"{text[: width // 2]}…{text[width // 2 + 1 - width :]}"
        yield _shortened(f"{_time(report, cost.seconds)}{text:<{width}}  {_places(cost.sources)}")


def _ranking(report: Report, costs: list[Cost], is_brief: bool) -> Iterator[str]:
    for cost in costs:
        time = _time(report, cost.seconds)
        indent = " " * len(time)
        lines = textwrap.wrap(cost.text, _WIDTH - 2 - len(time), max_lines=3 if is_brief else None)
        yield time + lines[0]
        yield from (indent + line for line in lines[1:])
        if is_brief and len(cost.sources) > 1:
            yield _shortened(f"{indent}  {_places(cost.sources)}")
        else:
            yield from (_shortened(f"{indent}  {_quoted(source)}") for source in cost.sources)


def _picture(report: Report) -> Iterator[str]:
    rows = lay_out(report)
    lanes = range(width_of(rows))
    name_width = max(len(step.name) for step in report.steps)
    number_width = max(3, len(str(len(report.steps))))
    for row in rows:
        step = row.step
        drawing = "".join(_cell(row, lane) for lane in lanes)
        label = f"{step.number or '':>{number_width}}  {step.kind.value:<7}  "
        time = _time(report, None if step.kind is Kind.INPUT else step.seconds)
        yield f"{drawing}{label}{step.name:<{name_width}} {time}{findings.tags_of(step)}"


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
            yield _shortened(_quoted(remark.source))
        previous = remark.source
        indent = "    " if has_sources else ""
        yield from textwrap.wrap(
            remark.text, _WIDTH - 2, initial_indent=indent, subsequent_indent=indent + "  "
        )
