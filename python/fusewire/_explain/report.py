"""What a recorded call did, as steps in the order in which they ran."""

import collections
import dataclasses
import enum
from collections.abc import Iterable, Iterator
from typing import Any

from fusewire._explain.source_lines import SourceLine, choose_source_line, printable


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    name: str
    source: SourceLine

    @property
    def short_name(self) -> str:
        return self.name.removeprefix("aten::")


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    listings: dict[str, str]  # By kind: "loops", then "llvm" and "asm", or "cuda".


class Kind(enum.Enum):
    INPUT = "input"
    KERNEL = "kernel"
    LIBRARY = "library"
    ATEN = "ATen"


@dataclasses.dataclass(eq=False)
class Step:
    kind: Kind
    name: str
    operators: list[Operator]
    group: int | None = None  # From 1.
    number: int = 0  # From 1. An input has none.
    kernels: list[Kernel] = dataclasses.field(default_factory=list)  # A call picks one.
    refusal: str = ""
    stored: list[tuple[Operator, str]] = dataclasses.field(default_factory=list)
    reads: list["Step"] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Remark:
    """Something to say under a line of source."""

    source: SourceLine
    text: str


@dataclasses.dataclass(frozen=True)
class Report:
    inputs: list[Step]
    steps: list[Step]
    is_differentiated: bool  # By TorchScript, which runs each such part as a graph of its own.
    notes: list[str] = dataclasses.field(default_factory=list)

    def left_out(self) -> list[tuple[Operator, str]]:
        return [(each, step.refusal) for step in self._of(Kind.ATEN) for each in step.operators]

    def headline(self) -> str:
        kernels, calls = self._of(Kind.KERNEL), self._of(Kind.LIBRARY)
        fused = {operator for step in kernels + calls for operator in step.operators}
        work = [_count(len(kernels), "kernel")] if kernels else []
        work += [_count(len(calls), "library call")] if calls else []
        left = f"ATen runs {_count(len(self.left_out()), 'operator')}."
        if not work:
            return f"Nothing fuses. {left}"
        return f"Fusewire runs {_count(len(fused), 'operator')} as {' and '.join(work)}. {left}"

    def sections(self) -> Iterator[tuple[str, list[Remark]]]:
        """Headings, each with at least one remark."""
        groups = collections.defaultdict(list)
        for step in self.steps:
            if step.kind is not Kind.ATEN:
                groups[step.group].append(step)
        for group, steps in groups.items():
            yield f"Group {group}", _work_by_line(steps)
        if left_out := self.left_out():
            yield "Left to ATen", _reasons(left_out)
        if stored := [pair for step in self.steps for pair in step.stored]:
            yield "Stored for a later step", _reasons(stored)

    def kernels(self) -> dict[Kernel, str]:
        """Each once, with a title."""
        users = collections.defaultdict(list)
        for step in self.steps:
            for kernel in step.kernels:
                users[kernel].append(step)
        return {kernel: f"{kernel.name} ({_numbers(steps)})" for kernel, steps in users.items()}

    def _of(self, kind: Kind) -> list[Step]:
        return [step for step in self.steps if step.kind is kind]


def _count(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'' if count == 1 else 's'}"


def _numbers(steps: Iterable[Step]) -> str:
    most = 8
    numbers = [str(step.number) for step in dict.fromkeys(steps)]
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
        Remark(source, f"{name}{f' ({count} times)' if count > 1 else ''}: {reason}")
        for (source, name, reason), count in counts.items()
    ]


def read_report(recorded: dict[str, Any]) -> Report:
    """From the library's JSON."""
    return _Reader(recorded).read()


class _Reader:
    def __init__(self, recorded: dict[str, Any]) -> None:
        self._nodes = recorded["operators"]
        self._kernels = [Kernel(**kernel) for kernel in recorded["kernels"]]
        is_differentiated = any(node["name"] == "prim::DifferentiableGraph" for node in self._nodes)
        self._report = Report([], [], is_differentiated)
        self._operators = [self._operator_for(node) for node in self._nodes]
        self._waiting = collections.defaultdict(list)  # By group.
        for step in recorded["steps"]:
            self._waiting[step["group"]].append(step)
        self._group_count = 0
        self._step_of_node: dict[int, Step] = {}

    def read(self) -> Report:
        for position, node in enumerate(self._nodes):
            operator = self._operators[position]
            if node["is_input"]:
                self._step_of_node[position] = Step(Kind.INPUT, operator.name, [])
                self._report.inputs.append(self._step_of_node[position])
            elif node["why_outside"]:
                step = Step(Kind.ATEN, operator.short_name, [operator], refusal=node["why_outside"])
                self._add(step, [position])
            elif node["group"] in self._waiting:
                self._group_count += 1
                for recorded in self._waiting.pop(node["group"]):
                    self._add(self._step_in_group(recorded), recorded["operators"])
        return self._report

    def _operator_for(self, node: dict[str, Any]) -> Operator:
        source = choose_source_line(node["sources"])
        is_autodiffs = self._report.is_differentiated and source.file == "<string>"
        return Operator(printable(node["name"]), SourceLine() if is_autodiffs else source)

    def _step_in_group(self, recorded: dict[str, Any]) -> Step:
        operators = [self._operators[position] for position in recorded["operators"]]
        kernels = [self._kernels[position] for position in recorded["kernels"]]
        if kernels:
            kind, name = Kind.KERNEL, kernels[0].name
        elif recorded["routine"]:
            kind, name = Kind.LIBRARY, recorded["routine"]
        else:
            rest = f" and {len(operators) - 1} more" if len(operators) > 1 else ""
            kind, name = Kind.ATEN, operators[0].short_name + rest
        return Step(
            kind,
            name,
            operators,
            group=self._group_count,
            kernels=kernels,
            refusal=printable(recorded["refusal"]),
            stored=[(self._operators[s["producer"]], s["reason"]) for s in recorded["stored"]],
        )

    def _add(self, step: Step, positions: list[int]) -> None:
        step.number = len(self._report.steps) + 1
        step.reads = self._steps_read_by(positions)
        self._report.steps.append(step)
        self._step_of_node.update(dict.fromkeys(positions, step))

    def _steps_read_by(self, positions: list[int]) -> list[Step]:
        """It looks through views. Each of an operator's several steps reads the one before."""
        found = []
        seen = set(positions)
        waiting = list(positions)
        while waiting:
            position = waiting.pop()
            if position in self._step_of_node:
                found.append(self._step_of_node[position])
                continue
            producers = [each for each in self._nodes[position]["producers"] if each not in seen]
            seen.update(producers)
            waiting += producers
        return list(dict.fromkeys(found))
