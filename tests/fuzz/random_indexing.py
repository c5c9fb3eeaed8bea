"""Seeded random programs that also scatter, scan and sort.

They work on integers, whose sums wrap alike in any order, so every result is exact.
"""

from types import MappingProxyType

import torch
from random_programs import ARITHMETIC, VIEWS, WRITES, RandomProgram
from random_reductions import GATHERS

# In a template, a bare d is the fourth argument: a vector of integers.
SCATTERS = (
    "{x}.index_add({d}, d % {x}.size({d}), {y}.index_select({d}, d % {y}.size({d})) * {n})",
    "{x}.index_add(0, d % {x}.size(0), {y}[d % {y}.size(0)] - {y}[d % 2].amax(-1, True))",
    "{x}.index_fill({d}, d % {x}.size({d}), {n})",
    "{x}.index_put([d % {x}.size(0)], {y}[-1], accumulate=True)",
    "{x}.index_put([d % {x}.size(0), d % {n}], {y}.sum().to({x}.dtype), accumulate=True)",
    "{x}.scatter_add({d}, {y}.long() % {x}.size({d}), {y})",
    "{x}.scatter_reduce({d}, {y}.long() % {n}, {y}, 'amax', include_self=False)",
    "{x}.scatter({d}, {y}.argmax({d}, True), {n})",
    "{x}.masked_scatter({y} > 0, {x}.flip([{d}]))",
)
SWEEPS = (
    "{x}.cumsum({d}, dtype={x}.dtype)",
    "({x} > {y}).cumsum({d})",
    "{x}.cummax({d})[0]",
    "{x}.cummin({d})[1]",
    "{x}.sort(dim={d}, stable=True)[0]",
    "{x}.argsort(dim={d}, stable=True, descending=True)",
    "torch.searchsorted({x}.contiguous(), {y}.contiguous())",
)
REDUCTIONS = ("{x}.sum({d}, True, dtype={x}.dtype)", "{x}.amin({d})", "{x} - {y}.amax({d}, True)")


class RandomIndexing(RandomProgram):
    _WEIGHTS = MappingProxyType(
        {ARITHMETIC: 6, VIEWS: 4, WRITES: 1, GATHERS: 2, REDUCTIONS: 2, SCATTERS: 6, SWEEPS: 6}
    )

    def _random_call(self, dtype):
        make_tensors = super()._random_call(torch.int32)
        integers = self._random.choices(range(1000), k=self._random.randint(3, 40))
        return lambda: (*make_tensors(), torch.tensor(integers))

    def _accepts(self, line):
        return "float" not in line and super()._accepts(line)
