"""Makes a `Report` of the JSON that the library records. See fuser/explain/explanation.h."""

import collections
from typing import Any

from fusewire._explain.report import Kernel, Kind, Operator, Report, Step
from fusewire._explain.source_lines import SourceLine, choose_source_line, printable


def read_report(recorded: dict[str, Any]) -> Report:
    return _Reader(recorded).read()


class _Reader:
    def __init__(self, recorded: dict[str, Any]) -> None:
        self._nodes = recorded["operators"]
        self._kernels = [Kernel(k["name"], dict(k["listings"])) for k in recorded["kernels"]]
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
        elif recorded["library_call"]:
            kind, name = Kind.LIBRARY, recorded["library_call"]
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
