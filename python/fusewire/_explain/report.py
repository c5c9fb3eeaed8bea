"""What a recorded call did, as steps in the order in which they ran."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterable

from fusewire._explain.source_lines import SourceLine


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    name: str
    source: SourceLine

    @property
    def short_name(self) -> str:
        return self.name.removeprefix("aten::")


@dataclasses.dataclass(eq=False)
class Kernel:
    name: str
    generate_listings: Callable[[], dict[str, str]]  # It takes as long as compiling the kernel.

    @functools.cached_property
    def listings(self) -> dict[str, str]:
        """By kind: "loops", then "llvm" and "asm", or "cuda"."""
        return self.generate_listings()


class Kind(enum.Enum):
    INPUT = "input"
    KERNEL = "kernel"
    LIBRARY = "library"
    ATEN = "ATen"


@dataclasses.dataclass(eq=False)
class Step:
    kind: Kind
    name: str
    operators: list[Operator]  # A step of ATen's has one.
    group: int | None = None  # From 1.
    number: int = 0  # From 1. An input has none.
    runs: int = 1
    seconds: float = 0.0  # Of all its runs.
    is_backward: bool = False
    kernel: Kernel | None = None
    reason: str = ""  # Why ATen runs it.
    stored: list[tuple[Operator, str]] = dataclasses.field(default_factory=list)
    reads: list["Step"] = dataclasses.field(default_factory=list)

    @property
    def source(self) -> SourceLine:
        """That of its first operator with any."""
        return next((each.source for each in self.operators if each.source.line), SourceLine())


@dataclasses.dataclass(frozen=True)
class Report:
    inputs: list[Step]
    steps: list[Step]
    # Operators that pass over no data themselves but keep others apart, each with its reason.
    barriers: list[tuple[Operator, str]]
    is_differentiated: bool  # By TorchScript, which runs each such part as a graph of its own.
    forks: bool
    notes: list[str] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def seconds(self) -> float:
        return seconds_of(self.steps)

    def steps_of(self, *kinds: Kind) -> list[Step]:
        return [step for step in self.steps if step.kind in kinds]

    def reasons(self) -> set[str]:
        return {step.reason for step in self.steps_of(Kind.ATEN)} | {r for _, r in self.barriers}


def seconds_of(steps: Iterable[Step]) -> float:
    return sum(step.seconds for step in steps)
