"""A report as HTML that needs no script, and takes the colours of a light or a dark page."""

from collections.abc import Iterator
from html import escape

from fusewire._explain.lanes import Row, lay_out, width_of
from fusewire._explain.report import Kernel, Kind, Remark, Report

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

_CELL = 'style="text-align:left;vertical-align:top;padding:2px 14px 2px 0"'
_SCROLLING = 'style="max-height:36em;overflow:auto"'


def render(report: Report) -> str:
    parts = [f"<p><b>{escape(report.headline())}</b></p>"]
    parts += [f"<p>{escape(note)}</p>" for note in report.notes]
    if report.steps:
        parts.append(f"<div {_SCROLLING}>{_picture(lay_out(report))}</div>")
    parts += [_table(heading, remarks) for heading, remarks in report.sections()]
    if kernels := report.kernels():
        parts += ["<h4>Kernels</h4>", *(_kernel(*each) for each in kernels.items())]
    return "<div>" + "\n".join(parts) + "</div>"


def _centre(lane: int, row: int) -> tuple[int, int]:
    return lane * _LANE_WIDTH + _LANE_WIDTH // 2, row * _ROW_HEIGHT + _ROW_HEIGHT // 2


def _picture(rows: list[Row]) -> str:
    labels = width_of(rows) * _LANE_WIDTH + _LETTER_WIDTH
    groups = labels + (max(len(row.step.name) for row in rows) + 16) * _LETTER_WIDTH
    edges = "".join(edge for index, row in enumerate(rows) for edge in _edges(index, row))
    nodes = "".join(_node(index, row, labels, groups) for index, row in enumerate(rows))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{groups + 12 * _LETTER_WIDTH}" '
        f'height="{len(rows) * _ROW_HEIGHT}" font-family="monospace" font-size="13" '
        f'fill="currentColor"><g fill="none" stroke="#999" stroke-width="1.5">{edges}</g>'
        f"{nodes}</svg>"
    )


def _edges(index: int, row: Row) -> Iterator[str]:
    x, y = _centre(row.lane, index)
    for lane, start in row.reads.items():
        from_x, from_y = _centre(lane, start)
        yield f'<path d="M{from_x} {from_y}V{y - _ROW_HEIGHT // 2}Q{from_x} {y} {x} {y}"/>'


def _node(index: int, row: Row, labels: int, groups: int) -> str:
    step, colour = row.step, _COLOURS[row.step.kind]
    x, y = _centre(row.lane, index)
    tip = step.refusal or ", ".join(operator.short_name for operator in step.operators)

    def text(left: int, words: object, style: str = "") -> str:
        return f'<text x="{left}" y="{y + 4}" {style}>{escape(str(words))}</text>'

    return (
        f'<g><title>{escape(tip)}</title><circle cx="{x}" cy="{y}" r="5" fill="{colour}"/>'
        + text(labels + 3 * _LETTER_WIDTH, step.number or "", 'text-anchor="end"')
        + text(labels + 5 * _LETTER_WIDTH, step.kind.value, f'fill="{colour}"')
        + text(labels + 14 * _LETTER_WIDTH, step.name)
        + text(groups, f"group {step.group}" if step.group else "", 'opacity="0.6"')
        + "</g>"
    )


def _table(heading: str, remarks: list[Remark]) -> str:
    rows = [
        f'<tr><td {_CELL} title="{escape(remark.source.file)}">'
        f"<nobr>{escape(remark.source.place)}</nobr></td>"
        f"<td {_CELL}><code>{escape(remark.source.text)}</code></td>"
        f"<td {_CELL}>{escape(remark.text)}</td></tr>"
        for remark in remarks
    ]
    return f'<h4>{escape(heading)}</h4><table style="margin-left:0">{"".join(rows)}</table>'


def _kernel(kernel: Kernel, title: str) -> str:
    listings = "".join(
        f'<details style="margin-left:1.5em"{" open" if kind == "loops" else ""}>'
        f"<summary>{kind}</summary><pre {_SCROLLING}>{escape(text)}</pre></details>"
        for kind, text in kernel.listings.items()
    )
    return f"<details><summary><code>{escape(title)}</code></summary>{listings}</details>"
