"""Lays out the graph of steps: one to a row, with results running down in lanes beside them."""

import dataclasses

from fusewire._explain.report import Kind, Report, Step

# More would be a thicket, so a result that finds no free lane is not drawn.
_MOST_LANES = 12
# More are mostly weights.
_MOST_INPUTS = 8


@dataclasses.dataclass(frozen=True)
class Row:
    step: Step
    lane: int
    reads: dict[int, int]  # For each lane that it reads, the row at which that starts.
    above: frozenset[int]  # The lanes that come down to it.
    below: frozenset[int]  # Those that go on.


def lay_out(report: Report) -> list[Row]:
    steps = _with_inputs(report)
    last_readers = {source: step for step in steps for source in step.reads}
    lanes: dict[Step, int] = {}
    starts: dict[int, int] = {}
    rows: list[Row] = []
    for step in steps:
        above = frozenset(lanes.values())
        reads = {lanes[each]: starts[lanes[each]] for each in step.reads if each in lanes}
        ended = [lanes.pop(s) for s in step.reads if s in lanes and last_readers[s] is step]
        lane = min(ended or set(range(_MOST_LANES + 1)) - above)
        if step in last_readers and lane < _MOST_LANES:
            lanes[step] = lane
            starts[lane] = len(rows)
        rows.append(Row(step, lane, reads, above, frozenset(lanes.values())))
    return rows


def width_of(rows: list[Row]) -> int:
    return max((row.lane + 1 for row in rows), default=0)


def _with_inputs(report: Report) -> list[Step]:
    """Each comes just before its first reader."""
    if len(report.inputs) > _MOST_INPUTS:
        return report.steps
    ordered: dict[Step, None] = {}
    for step in report.steps:
        inputs = sorted((s for s in step.reads if s.kind is Kind.INPUT), key=report.inputs.index)
        ordered.update(dict.fromkeys([*inputs, step]))
    return list(ordered)
