"""What the terminal and the notebook say about a report."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from fusewire._explain.report import Kernel, Kind, Operator, Report, Step, seconds_of
from fusewire._explain.source_lines import SourceLine

_Key = TypeVar("_Key", bound=Hashable)


@dataclasses.dataclass(frozen=True)
class Remark:
    """Something to say under a line of source."""

    source: SourceLine
    text: str


@dataclasses.dataclass(frozen=True)
class Cost:
    """A line of a ranking."""

    seconds: float | None  # None for what passes over no data.
    text: str
    sources: list[SourceLine]  # The costliest first.


def count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def share(report: Report, seconds: float) -> str:
    return f"{seconds / report.seconds if report.seconds else 0:.0%}"


def headline(report: Report) -> str:
    kernels, calls = report.steps_of(Kind.KERNEL), report.steps_of(Kind.LIBRARY)
    fused = {operator for step in kernels + calls for operator in step.operators}
    work = [count(len(kernels), "kernel")] if kernels else []
    work += [count(len(calls), "library call")] if calls else []
    left = f"ATen runs {count(len(report.steps_of(Kind.ATEN)), 'operator')}."
    if not work:
        return f"Nothing fuses. {left}"
    return f"Fusewire runs {count(len(fused), 'operator')} as {' and '.join(work)}. {left}"


def total_time(report: Report) -> str:
    if not report.steps:
        return "No step passes over a tensor's data."
    in_aten = report.steps_of(Kind.ATEN)
    part = f", {share(report, seconds_of(in_aten))} of it in ATen" if in_aten else ""
    return f"Those steps take {duration(report.seconds)}{part}."


def tags_of(step: Step) -> str:
    tags = [f"group {step.group}"] if step.group else []
    tags += ["backward"] if step.is_backward else []
    tags += [f"{step.runs} runs"] if step.runs > 1 else []
    return ", ".join(tags)


def slowest_steps(report: Report) -> list[Cost]:
    """Steps of one name count together, as those of repeated layers do."""
    costs = []
    for (kind, name), steps in _ranked(report.steps, lambda step: (step.kind, step.name)):
        text = f"{kind.value} {name}{_times(sum(step.runs for step in steps))}"
        costs.append(Cost(seconds_of(steps), text, _sources_of(steps)))
    return costs


def left_to_aten(report: Report) -> list[Cost]:
    costs = []
    in_aten = report.steps_of(Kind.ATEN)
    for (name, reason), steps in _ranked(in_aten, lambda s: (s.operators[0].name, s.reason)):
        text = f"{name}{_times(sum(step.runs for step in steps))}: {reason}"
        costs.append(Cost(seconds_of(steps), text, _sources_of(steps)))
    barriers = collections.defaultdict(list)
    for operator, reason in report.barriers:
        barriers[f"{operator.name}: {reason}"].append(operator.source)
    return costs + [Cost(None, text, _known(sources)) for text, sources in barriers.items()]


def first_of(costs: list[Cost], most: int) -> list[Cost]:
    """With one more line for all the others."""
    if len(costs) <= most + 1:
        return costs
    times = [cost.seconds for cost in costs[most:] if cost.seconds is not None]
    return [
        *costs[:most],
        Cost(sum(times) if times else None, f"{len(costs) - most} other kinds", []),
    ]


def sections(report: Report) -> Iterator[tuple[str, list[Remark]]]:
    """Headings, each with at least one remark."""
    groups = collections.defaultdict(list)
    for step in report.steps_of(Kind.KERNEL, Kind.LIBRARY):
        groups[step.group].append(step)
    for group, steps in groups.items():
        yield f"Group {group}", _work_by_line(steps)
    if stored := [pair for step in report.steps for pair in step.stored]:
        yield "Stored for a later step", _reasons(stored)


def kernels_of(steps: list[Step]) -> dict[Kernel, str]:
    """Each once, with a title."""
    users = collections.defaultdict(list)
    for step in steps:
        if step.kernel is not None:
            users[step.kernel].append(step)
    return {kernel: f"{kernel.name} ({_numbers(steps)})" for kernel, steps in users.items()}


def _ranked(steps: list[Step], key: Callable[[Step], _Key]) -> list[tuple[_Key, list[Step]]]:
    alike = collections.defaultdict(list)
    for step in steps:
        alike[key(step)].append(step)
    return sorted(alike.items(), key=lambda item: seconds_of(item[1]), reverse=True)


def _sources_of(steps: list[Step]) -> list[SourceLine]:
    return _known(source for source, _ in _ranked(steps, lambda step: step.source))


def _known(sources: Iterable[SourceLine]) -> list[SourceLine]:
    return [source for source in dict.fromkeys(sources) if source.line]


def _times(runs: int) -> str:
    return f" ({runs} times)" if runs > 1 else ""


def _numbers(steps: Iterable[Step]) -> str:
    most = 8
    numbers = [str(number) for number in sorted({step.number for step in steps})]
    rest = f" and {len(numbers) - most} more" if len(numbers) > most else ""
    return f"step{'s' if len(numbers) > 1 else ''} {', '.join(numbers[:most])}{rest}"


def _work_by_line(steps: list[Step]) -> list[Remark]:
    lines = collections.defaultdict(list)
    for step in steps:
        for operator in step.operators:
            lines[operator.source].append((operator.short_name, step))
    remarks = []
    for source, work in lines.items():
        names = ", ".join(dict.fromkeys(name for name, _ in work))
        remarks.append(Remark(source, f"{names}: {_numbers(step for _, step in work)}"))
    return remarks or [Remark(SourceLine(), f"copy: {_numbers(steps)}")]


def _reasons(pairs: list[tuple[Operator, str]]) -> list[Remark]:
    counts = collections.Counter((each.source, each.name, reason) for each, reason in pairs)
    return [
        Remark(source, f"{name}{_times(number)}: {reason}")
        for (source, name, reason), number in counts.items()
    ]
