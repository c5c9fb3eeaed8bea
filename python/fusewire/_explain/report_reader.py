"""Makes a `Report` of the JSON that the library records. See fuser/explain/explanation.h."""

import collections
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from fusewire._explain import reasons
from fusewire._explain.report import Kernel, Kind, Operator, Report, Step
from fusewire._explain.source_lines import (
    SourceLine,
    choose_python_line,
    choose_source_line,
    printable,
)

ListKernel = Callable[[int], dict[str, str]]

# ATen's calls that only advance a generator, for a kernel that makes the numbers.
_RESERVATIONS = ("aten_seed", "aten_reserve")
# The user knows no input by such a name, and it may as well be a weight.
_GENERATED_NAME = re.compile(r"arg\d+_\d+|(primals|tangents)_\d+|gradient|saved|")


def read_report(recorded: dict[str, Any], list_kernel: ListKernel) -> Report:
    return _Reader(recorded, list_kernel).read()


class _Reader:
    def __init__(self, recorded: dict[str, Any], list_kernel: ListKernel) -> None:
        self._nodes = recorded["operators"]
        self._recorded_steps = recorded["steps"]
        self._list_kernel = list_kernel
        self._names = {node["name"] for node in self._nodes}
        self._operators: dict[int, Operator] = {}
        self._kernels: dict[int, Kernel] = {}
        self._groups: dict[int, int] = {}
        self._steps: list[Step] = []
        self._step_of_node = {
            position: Step(Kind.INPUT, printable(node["name"]), [])
            for position, node in enumerate(self._nodes)
            if node["is_input"] and not _GENERATED_NAME.fullmatch(node["name"])
        }

    def read(self) -> Report:
        inputs = list(self._step_of_node.values())
        refusals = {}
        for recorded in self._recorded_steps:
            if recorded["kind"] == "refusal":
                refusals.update(dict.fromkeys(recorded["operators"], reasons.reason_of(recorded)))
            elif not _is_dynamos_own(recorded):
                self._add(recorded)
        read = {source for step in self._steps for source in step.reads}
        barriers = {position: self._nodes[position]["why_outside"] for position in self._gaps()}
        return Report(
            inputs=[each for each in inputs if each in read],
            steps=self._steps,
            barriers=[
                (self._operator(position), reason)
                for position, reason in (barriers | refusals).items()
                if position not in self._step_of_node
            ],
            is_differentiated="prim::DifferentiableGraph" in self._names,
            forks="prim::fork" in self._names,
        )

    def _operator(self, position: int) -> Operator:
        if position not in self._operators:
            node = self._nodes[position]
            source = choose_source_line(node["sources"])
            if source.file == "<string>" and "prim::DifferentiableGraph" in self._names:
                source = SourceLine()  # TorchScript's own formula.
            self._operators[position] = Operator(printable(node["name"]), source)
        return self._operators[position]

    def _add(self, recorded: dict[str, Any]) -> None:
        is_dispatch = recorded["kind"] == "dispatch"
        step = self._dispatch(recorded) if is_dispatch else self._step_of_plan(recorded)
        if recorded["group"] is not None:
            step.group = self._groups.setdefault(recorded["group"], len(self._groups) + 1)
        step.number = len(self._steps) + 1
        step.runs, step.seconds = recorded["runs"], recorded["seconds"]
        step.is_backward = recorded["is_backward"]
        step.reads = self._steps_read_by(recorded["operators"])
        self._steps.append(step)
        self._step_of_node.update(dict.fromkeys(recorded["operators"], step))

    def _dispatch(self, recorded: dict[str, Any]) -> Step:
        caller = None
        if recorded["operators"]:
            node = self._operator(recorded["operators"][0])
            caller, source = node.name, node.source
        elif recorded["is_from_python"]:
            source = choose_python_line(recorded["sources"])
        else:
            source = choose_source_line(recorded["sources"])
        operator = Operator(printable(recorded["name"]), source)
        reason = reasons.reason_for_dispatch(recorded, caller)
        return Step(Kind.ATEN, operator.short_name, [operator], reason=reason)

    def _step_of_plan(self, recorded: dict[str, Any]) -> Step:
        name = printable(recorded["name"])
        operators = [self._operator(each) for each in recorded["operators"]]
        step = Step(Kind.LIBRARY, name, [each for each in operators if each.name != "prim::Loop"])
        step.stored = [(self._operator(s["producer"]), s["reason"]) for s in recorded["stored"]]
        if (position := recorded["kernel"]) is not None:
            kernel = Kernel(name, functools.partial(self._list_kernel, position))
            step.kind, step.kernel = Kind.KERNEL, self._kernels.setdefault(position, kernel)
        elif name.startswith("aten_") and name not in _RESERVATIONS:
            step.kind, step.name, step.reason = Kind.ATEN, name[len("aten_") :], reasons.IN_PLAN
            step.operators = step.operators[:1] or [Operator(step.name, SourceLine())]
        return step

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

    def _gaps(self) -> Iterator[int]:
        """The unfusible nodes that dispatch nothing, and are all that parts two fusible ones. They
        have run, since they lie between two nodes of one block that have."""
        since_fusible: dict[int, list[int] | None] = collections.defaultdict(lambda: None)
        for position, node in enumerate(self._nodes):
            waiting = since_fusible[node["block"]]
            if position in self._step_of_node and not node["is_input"]:
                if node["is_fusible"]:
                    yield from waiting or ()
                since_fusible[node["block"]] = [] if node["is_fusible"] else None
            elif waiting is not None and node["why_outside"] and not node["is_fusible"]:
                waiting += [] if node["name"].startswith("fusewire::") else [position]


def _is_dynamos_own(recorded: dict[str, Any]) -> bool:
    """Whether `torch.compile` dispatched it while it was compiling."""
    return any(each["file"].endswith("_dynamo/convert_frame.py") for each in recorded["sources"])
