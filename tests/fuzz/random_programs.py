"""Seeded random programs of arithmetic, views and writes, whose results are exact."""

import random
import re
import string
from types import MappingProxyType

import torch

from harness import LAYOUTS, sample

# In a template, x and y are tensors, d and e are dimensions of x, and n is a small number.
ARITHMETIC = (
    "{x} + {y}",
    "{x} - {y}",
    "{x} * {y}",
    "{x} * {n} - 3",
    "-{x}",
    "{x}.abs()",
    "torch.where({x} > {y}, {x}, {y} + {n})",
    "{x}.to(torch.float64) + {n}",
    "{x}.clone()",
    "{x}.flip([{d}])",
    "{x}.roll([{n}], [{d}])",
    "torch.cat([{x}, {y}], {d})",
    "torch.stack([{x}, {y}], {d})",
)
VIEWS = (
    "{x}.transpose({d}, {e})",
    "{x}[1:]",
    "{x}[..., ::{n}]",
    "{x}.narrow({d}, 1, {n})",
    "{x}.select({d}, -1)",
    "{x}.unsqueeze({d})",
    "{x}.expand_as({y})",
    "{x}.reshape([-1])",
    "{x}.chunk(2, {d})[1]",
    "{x}.contiguous()",
)
WRITES = ("{x}.add_({y})", "{x}.mul_({n})", "{x}.neg_()", "{x}.copy_({y})", "{x}.fill_({n})")
UNFUSIBLE = ("torch.rot90({x})",)

_MOST_ELEMENTS = 5000


class RandomProgram:
    """`source` is for `check`, and runs without error on each of `calls`."""

    _WEIGHTS = MappingProxyType({ARITHMETIC: 9, VIEWS: 7, WRITES: 3, UNFUSIBLE: 1})
    _LAST_STEP = "* 5"
    _OPERANDS = "abc"  # The arguments that a line may take as x or y.

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._lines = []
        # The tensor that each variable may be a view of.
        self._bases = {name: name for name in self._OPERANDS}
        dtype = self._random.choice([torch.float32, torch.float32, torch.int32])
        self.calls = [self._random_call(dtype) for _ in range(3)]

        length = self._random.randint(4, 14)
        while len(self._lines) < length:
            self._try_a_line()
        self.source = "\n".join([*self._lines, self._return_statement()])

    def _return_statement(self):
        """Returns what nothing has used, so no line is dead, and a little more."""
        names = list(self._bases)[len(self._OPERANDS) :]
        used = set(re.findall(r"v\d+", " ".join(line.split(" = ")[1] for line in self._lines)))
        results = {*(set(names) - used), self._random.choice(names)}
        return f"return {names[-1]} {self._LAST_STEP}, {', '.join(sorted(results))}"

    def _random_sizes(self):
        return self._random.randint(3, 9), self._random.choice([4, 7, 16, 19, 37])

    def _random_call(self, dtype):
        rows, columns = self._random_sizes()
        shapes = [(rows, columns), (rows, columns), (columns,)]
        layouts = self._random.choices(list(LAYOUTS.values()), k=len(shapes))
        return lambda: tuple(
            layout(sample(*shape, dtype=dtype, seed=seed))
            for seed, (shape, layout) in enumerate(zip(shapes, layouts, strict=True))
        )

    def _try_a_line(self):
        (family,) = self._random.choices(list(self._WEIGHTS), list(self._WEIGHTS.values()))
        names = list(self._bases)
        x, y = self._random.choice(names[-4:]), self._random.choice(names)
        if family is WRITES and self._bases[x] == self._bases[y]:
            return  # Eager's result is undefined if a write overlaps its own source.
        d, e = self._random.randint(-2, 1), self._random.randint(-2, 1)
        expression = self._random.choice(family).format(
            x=x, y=y, d=d, e=e, n=self._random.randint(2, 3)
        )
        if any(line.endswith(expression) for line in self._lines):
            return  # TorchScript would make the two one tensor.
        name = f"v{len(self._lines)}"
        line = f"{name} = {expression}"
        if self._accepts(line):
            self._lines.append(line)
            self._bases[name] = self._bases[x] if family in (VIEWS, WRITES) else name

    def _accepts(self, line):
        return all(self._runs([*self._lines, line], call) for call in self.calls)

    def _runs(self, lines, call):
        variables = variables_for(call())
        try:
            execute("\n".join(lines), variables)
        except (RuntimeError, IndexError, ValueError, TypeError):
            return False
        return all(map(self._is_tame, variables.values()))

    @staticmethod
    def _is_tame(tensor):
        return tensor.numel() <= _MOST_ELEMENTS


def variables_for(arguments):
    return dict(zip(string.ascii_lowercase, arguments, strict=False))


def execute(source, variables):
    exec(source, {"torch": torch, "F": torch.nn.functional}, variables)
