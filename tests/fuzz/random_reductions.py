"""Seeded random programs that also have reductions, normalisations and gathers.

Their results depend on the order of additions. So that the usual tolerances still hold, a program
keeps only lines that are well conditioned: their values must barely change when it runs in float64
with each reduction's result disturbed by a rounding error.
"""

import re
import warnings
from types import MappingProxyType

import torch
from random_programs import ARITHMETIC, VIEWS, WRITES, RandomProgram, execute, variables_for

# In a template, a bare d is the fourth argument: a vector of integers.
REDUCTIONS = (
    "{x}.sum({d})",
    "{x}.sum({d}, True)",
    "{x}.sum()",
    "{x}.mean({d}, True)",
    "{x}.mean([{d}, {e}])",
    "({x} * {y}).mean({d})",
    "{x}.var({d}, keepdim=True)",
    "{x}.logsumexp({d})",
    "torch.linalg.vector_norm({x}, 2, [{d}], True)",
    "{x}.amax({d}, True)",
    "{x}.amin([{d}, {e}])",
    "{x}.max({d})[0]",
    "{x}.min({d}, True)[1]",
    "{x}.argmax({d})",
    "({x} > {y}).sum({d})",
    "({x} > 1).any({d}, True) * {y}",
    "F.mse_loss({x}, {y}.expand_as({x}))",
    "F.cross_entropy({x}, {x}.argmin(1), reduction='none')",
    "F.cross_entropy({x}, {x}.argmax(1), ignore_index={n})",
)
NORMALISATIONS = (
    "{x}.softmax({d})",
    "{x}.log_softmax({d})",
    "F.layer_norm({x}, [{x}.size(-1)], eps=0.1)",
    "F.layer_norm({x}, [{x}.size(-1)], {y}, c, 0.1)",
    "torch.group_norm({x}, 1, None, None, 0.1)",
    "{x} - {x}.mean({d}, True)",
    "{x} - {y}.amax({d}, True)",
    "{x} * torch.rsqrt(({x} * {x}).mean({d}, True) + 0.1)",
    "({x} - {x}.mean({d}, True)) / ({x}.var({e}, keepdim=True) + 1)",
)
GATHERS = (
    "{x}[d % {x}.size(0)]",
    "{x}[:, d % {x}.size(1) - 1]",
    "{x}[d[:, None] % {x}.size(0), d[:{n}] % {x}.size(1)]",
    "{x}.index_select({d}, d % {x}.size({d}))",
    "{x}.gather({d}, {y}.argmax({d}, True))",
    "{x}.take_along_dim(({y} > 0).long(), {d})",
    "{x}.take(d % {x}.numel())",
    "torch.embedding({x}, ({y} > 0).long())",
    "{x}.repeat_interleave({n}, {d})",
)

# The smallest error in their operands could change the result altogether.
_COMPARES = re.compile(r">|argm|\.min\(")

# A third of what `assert_close` allows, since eager and the fused code may err in opposite ways.
_TOLERANCES = {
    torch.float32: {"rtol": 1.3e-6 / 3, "atol": 1e-5 / 3},
    torch.float64: {"rtol": 1e-7 / 3, "atol": 1e-7 / 3},
}


class RandomReductions(RandomProgram):
    _WEIGHTS = MappingProxyType(
        {ARITHMETIC: 6, VIEWS: 5, WRITES: 1, REDUCTIONS: 6, NORMALISATIONS: 5, GATHERS: 3}
    )
    _LAST_STEP = "* -1"  # It must not make errors larger.
    _ROUNDS_DIFFERENTLY = re.compile(r"sum|mean|var|norm|softmax|loss|entropy")

    def _random_sizes(self):
        rows = self._random.choice([2, 3, 5, 8, 13, 33])
        return rows, self._random.choice([3, 7, 16, 19, 37, 64, 131])

    def _random_call(self, dtype):
        make_tensors = super()._random_call(dtype)
        integers = self._random.choices(range(1000), k=self._random.randint(3, 20))
        return lambda: (*make_tensors(), torch.tensor(integers))

    def _accepts(self, line):
        lines = [*self._lines, line]
        if _COMPARES.search(line) and self._bases_in(line) & self._inexact_bases():
            return False
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of a variance of one element.
            return super()._accepts(line) and all(
                _is_well_conditioned(lines, call, self._ROUNDS_DIFFERENTLY) for call in self.calls
            )

    def _bases_in(self, line):
        return {self._bases.get(name) for name in re.findall(r"\b(?:v\d+|[abc])\b", line)} - {None}

    def _inexact_bases(self):
        """The tensors that may hold other bits than eager's."""
        inexact = set()
        for line in self._lines:
            if self._ROUNDS_DIFFERENTLY.search(line) or self._bases_in(line) & inexact:
                inexact.add(self._bases[_target_of(line)])
        return inexact


def _target_of(line):
    return line.split(" = ")[0]


def _is_well_conditioned(lines, call, rounds_differently):
    plain = variables_for(call())
    disturbed = variables_for(_widened(tensor) for tensor in call())
    generator = torch.Generator().manual_seed(0)
    for line in lines:
        try:
            execute(line, plain)
            execute(line, disturbed)
        except RuntimeError:  # Widening changed which reshapes are views.
            return False
        result = plain[_target_of(line)]
        if rounds_differently.search(line) and result.is_floating_point():
            noise = torch.rand(result.shape, generator=generator, dtype=torch.float64) * 2 - 1
            disturbed[_target_of(line)] *= 1 + noise * torch.finfo(result.dtype).eps
    return all(_are_close(plain[name], disturbed[name]) for name in plain)


def _widened(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor


def _are_close(plain, disturbed):
    tolerances = _TOLERANCES.get(plain.dtype, {"rtol": 0, "atol": 0})
    return torch.allclose(plain.double(), disturbed.double(), **tolerances)
