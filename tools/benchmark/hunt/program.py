"""A straight-line program, its parts, and the module that it is."""

import dataclasses
import itertools
import linecache
import re
import sys
import types
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

Values = Mapping[str, Tensor]

_HEADER = "import torch\nfrom torch.nn import functional as F\n"
_module_numbers = itertools.count()


@dataclasses.dataclass(frozen=True)
class Statement:
    """Its operands are earlier results or inputs, as `v3`, and weights, as `self.w1`."""

    name: str
    source: str

    @property
    def operands(self) -> list[str]:
        return re.findall(r"\bv\d+\b", self.source)

    def evaluate(self, values: Values, weights: Values) -> Tensor:
        names = {"torch": torch, "F": nn.functional, "self": types.SimpleNamespace(**weights)}
        result: Tensor = eval(self.source, {**names, **values})
        return result


@dataclasses.dataclass(frozen=True)
class Program:
    statements: Sequence[Statement]
    weights: Values
    calls: Sequence[Values]  # The inputs of each.

    def part(self, begin: int, end: int) -> "Program":
        """Those statements. What they read of earlier ones becomes an input."""
        calls = []
        for inputs in self.calls:
            values = dict(inputs)
            for statement in self.statements[:begin]:
                values[statement.name] = statement.evaluate(values, self.weights)
            calls.append(values)
        return Program(self.statements[begin:end], self.weights, calls)

    def arguments(self) -> list[tuple[Tensor, ...]]:
        return [tuple(values[name] for name in self._parameters()) for values in self.calls]

    def module(self) -> nn.Module:
        """Of a class that no compiler has seen."""
        scope = types.ModuleType(f"random_program_{next(_module_numbers)}")
        body = "".join(f"        {line}\n" for line in self._body())
        forward = f"    def forward({', '.join(['self', *self._parameters()])}):\n{body}"
        source = f"{_HEADER}class Model(torch.nn.Module):\n{forward}"
        file = f"<{scope.__name__}>"
        # TorchScript and Dynamo look the source and its globals up.
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        sys.modules[scope.__name__] = scope
        exec(compile(source, file, "exec"), vars(scope))
        module: nn.Module = scope.Model()
        for name in self._weight_names():
            module.register_parameter(name, nn.Parameter(self.weights[name].clone(), False))
        return module.eval()

    def __str__(self) -> str:
        given = {name: self.calls[0][name] for name in self._parameters()}
        given |= {f"self.{name}": self.weights[name] for name in self._weight_names()}
        types_given = [
            f"{name}: {each.dtype}{list(each.shape)}, strides {list(each.stride())}"
            for name, each in given.items()
        ]
        return "\n".join([*types_given, *self._body()])

    def _read(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.statements for name in each.operands))

    def _parameters(self) -> list[str]:
        made = {statement.name for statement in self.statements}
        return [name for name in self._read() if name not in made]

    def _weight_names(self) -> list[str]:
        return [name for each in self.statements for name in re.findall(r"\bw\d+\b", each.source)]

    def _body(self) -> list[str]:
        results = [each.name for each in self.statements if each.name not in self._read()]
        assignments = [f"{each.name} = {each.source}" for each in self.statements]
        return [*assignments, f"return {', '.join(results)}"]
