"""A report as HTML that needs no script, and takes the colours of a light or a dark page."""

from collections.abc import Iterator
from html import escape

from fusewire._explain import findings
from fusewire._explain.findings import Cost, Remark, duration, share
from fusewire._explain.lanes import Row, lay_out, width_of
from fusewire._explain.report import Kernel, Kind, Report
from fusewire._explain.source_lines import SourceLine

_COLOURS = {
    Kind.INPUT: "#8a8a8a",
    Kind.KERNEL: "#1b9e77",
    Kind.LIBRARY: "#4a86d8",
    Kind.ATEN: "#e07b00",
}
# In pixels.
_ROW_HEIGHT = 24
_LANE_WIDTH = 18
_LETTER_WIDTH = 8

_MOST_STEPS_UNFOLDED = 20
_MOST_RANKED = 8
_MOST_KERNELS_LISTED = 8  # A listing takes as long as a compile, and stays in the notebook's file.

_CELL = 'style="text-align:left;vertical-align:top;padding:2px 14px 2px 0"'
_SCROLLING = 'style="max-height:36em;overflow:auto"'


def render(report: Report) -> str:
    parts = [f"<p><b>{escape(findings.headline(report))}</b> {findings.total_time(report)}</p>"]
    parts += [f"<p>{escape(note)}</p>" for note in report.notes]
    is_large = len(report.steps) > _MOST_STEPS_UNFOLDED
    if is_large:
        parts.append(_ranking("Slowest steps", report, findings.slowest_steps(report)))
    if report.steps:
        picture = f"<div {_SCROLLING}>{_picture(report)}</div>"
        parts.append(_folded("All steps", picture) if is_large else picture)
    if left := findings.left_to_aten(report):
        parts.append(_ranking("Left to ATen", report, left))
    if tables := "".join(_table(name, remarks) for name, remarks in findings.sections(report)):
        parts.append(_folded("Source lines", tables) if is_large else tables)
    if kernels := _kernels(report):
        parts.append(_folded("Kernels", kernels) if is_large else f"<h4>Kernels</h4>{kernels}")
    return "<div>" + "\n".join(parts) + "</div>"


def _folded(title: str, contents: str) -> str:
    return f"<details><summary><b>{title}</b></summary>{contents}</details>"


def _centre(lane: int, row: int) -> tuple[int, int]:
    return lane * _LANE_WIDTH + _LANE_WIDTH // 2, row * _ROW_HEIGHT + _ROW_HEIGHT // 2


def _picture(report: Report) -> str:
    rows = lay_out(report)
    labels = width_of(rows) * _LANE_WIDTH + _LETTER_WIDTH
    times = labels + (max(len(row.step.name) for row in rows) + 24) * _LETTER_WIDTH
    width = times + (max(len(findings.tags_of(row.step)) for row in rows) + 8) * _LETTER_WIDTH
    edges = "".join(edge for index, row in enumerate(rows) for edge in _edges(index, row))
    nodes = "".join(_node(report, index, row, labels, times) for index, row in enumerate(rows))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" '
        f'height="{len(rows) * _ROW_HEIGHT}" font-family="monospace" font-size="13" '
        f'fill="currentColor"><g fill="none" stroke="#999" stroke-width="1.5">{edges}</g>'
        f"{nodes}</svg>"
    )


def _edges(index: int, row: Row) -> Iterator[str]:
    x, y = _centre(row.lane, index)
    for lane, start in row.reads.items():
        from_x, from_y = _centre(lane, start)
        yield f'<path d="M{from_x} {from_y}V{y - _ROW_HEIGHT // 2}Q{from_x} {y} {x} {y}"/>'


def _node(report: Report, index: int, row: Row, labels: int, times: int) -> str:
    step, colour = row.step, _COLOURS[row.step.kind]
    x, y = _centre(row.lane, index)
    tip = step.reason or ", ".join(operator.short_name for operator in step.operators)
    portion = share(report, step.seconds) if step.number else ""

    def text(left: int, words: object, style: str = "") -> str:
        return f'<text x="{left}" y="{y + 4}" {style}>{escape(str(words))}</text>'

    return (
        f'<g><title>{escape(tip)}</title><circle cx="{x}" cy="{y}" r="5" fill="{colour}"/>'
        + text(labels + 3 * _LETTER_WIDTH, step.number or "", 'text-anchor="end"')
        + text(labels + 5 * _LETTER_WIDTH, step.kind.value, f'fill="{colour}"')
        + text(labels + 14 * _LETTER_WIDTH, step.name)
        + text(times, duration(step.seconds) if step.number else "", 'text-anchor="end"')
        + text(times + 5 * _LETTER_WIDTH, portion, 'text-anchor="end"')
        + text(times + 7 * _LETTER_WIDTH, findings.tags_of(step), 'opacity="0.6"')
        + "</g>"
    )


def _source_cells(source: SourceLine) -> str:
    return (
        f'<td {_CELL} title="{escape(source.file)}"><nobr>{escape(source.place)}</nobr></td>'
        f"<td {_CELL}><code>{escape(source.text)}</code></td>"
    )


def _titled_table(heading: str, rows: list[str]) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<h4>{escape(heading)}</h4><table style="margin-left:0">{body}</table>'


def _table(heading: str, remarks: list[Remark]) -> str:
    rows = [f"{_source_cells(each.source)}<td {_CELL}>{escape(each.text)}</td>" for each in remarks]
    return _titled_table(heading, rows)


def _ranking(heading: str, report: Report, costs: list[Cost]) -> str:
    rows = []
    for cost in findings.first_of(costs, _MOST_RANKED):
        time = portion = ""
        if cost.seconds is not None:
            time, portion = duration(cost.seconds), share(report, cost.seconds)
        cells = [f"<nobr>{time}</nobr>", portion, escape(cost.text)]
        source = _source_cells(cost.sources[0]) if cost.sources else ""
        rows.append("".join(f"<td {_CELL}>{cell}</td>" for cell in cells) + source)
    return _titled_table(heading, rows)


def _kernels(report: Report) -> str:
    """Those of the slowest steps."""
    slowest_first = sorted(report.steps, key=lambda step: step.seconds, reverse=True)
    kernels = list(findings.kernels_of(slowest_first).items())
    listed = "".join(_kernel(*each) for each in kernels[:_MOST_KERNELS_LISTED])
    if len(kernels) > _MOST_KERNELS_LISTED:
        listed += f"<p>This object's <code>code()</code> gives all {len(kernels)} kernels.</p>"
    return listed


def _kernel(kernel: Kernel, title: str) -> str:
    listings = "".join(
        f'<details style="margin-left:1.5em"{" open" if kind == "loops" else ""}>'
        f"<summary>{kind}</summary><pre {_SCROLLING}>{escape(text)}</pre></details>"
        for kind, text in kernel.listings.items()
    )
    return f"<details><summary><code>{escape(title)}</code></summary>{listings}</details>"
