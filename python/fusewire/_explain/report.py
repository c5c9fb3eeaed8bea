"""What a recorded call did, as steps in the order in which they ran."""

import collections
import dataclasses
import enum
from collections.abc import Iterable, Iterator

from fusewire._explain.source_lines import SourceLine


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
