"""Draws a program from a seed."""

import dataclasses
import math
import random
from collections.abc import Callable

import torch
from torch import Tensor

from benchmark.hunt.operators import FAMILIES
from benchmark.hunt.program import Program, Statement

_FLOATS = {torch.float32: 12, torch.bfloat16: 3, torch.float16: 2, torch.float64: 2}
_OTHERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)
_DTYPES = _FLOATS | dict.fromkeys(_OTHERS, 1)
_LENGTHS = (1, 2, 3, 4, 7, 8, 10, 16, 24, 32, 49, 64, 96, 100, 128, 256, 384, 768, 1000, 4096)
_MOST_ELEMENTS = {"cpu": 1 << 22, "cuda": 1 << 26}
_MOST_PRODUCTS = {"cpu": 1 << 30, "cuda": 1 << 36}
_LONGEST_OUTER_SCAN = 1 << 16  # On a GPU, eager gives each such line one thread.
_MOST_STATEMENTS = 10
_CHANGING_SIZES = 12

_LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1),
    "transposed": lambda x: x.mT.contiguous().mT,
    "padded": lambda x: torch.cat([x, x[..., :3]], -1)[..., : x.size(-1)],
    "every other": lambda x: x.repeat_interleave(2, -1)[..., ::2],
}

# From the operand of the statement that reads it, in one call.
InputMaker = Callable[[Tensor], Tensor]


def _draw_dtype(chooser: random.Random) -> torch.dtype:
    return chooser.choices(list(_DTYPES), list(_DTYPES.values()))[0]


def _values(shape: tuple[int, ...], like: Tensor, scale: float = 1) -> Tensor:
    if like.is_floating_point():
        return (torch.randn(shape, device=like.device) * scale).to(like.dtype)
    return torch.randint(2 if like.dtype == torch.bool else 9, shape, device=like.device).to(like)


class _Unsuitable(Exception):
    """The statement would be far too much work, or its result is of no use."""


@dataclasses.dataclass
class Fields:
    """Fills the fields of one statement, and notes the new inputs and weights that they name."""

    chooser: random.Random
    name: str
    values: dict[str, Tensor]  # Of the first call.
    weights: dict[str, Tensor]
    inputs: dict[str, InputMaker] = dataclasses.field(default_factory=dict)

    def __getitem__(self, field: str) -> object:
        return getattr(self, field)()

    @property
    def operand(self) -> Tensor:
        return self.values[self.name]

    def x(self) -> str:
        return self.name

    def y(self) -> str:
        """It broadcasts to the operand."""
        return self.chooser.choice([self.twin, self.twin, self.row, self._column])()

    def twin(self) -> str:
        """It has the operand's sizes and dtype."""
        kind = self.operand.shape, self.operand.dtype
        earlier = [name for name, each in self.values.items() if (each.shape, each.dtype) == kind]
        if len(earlier) > 1 and self.chooser.random() < 0.5:
            return self.chooser.choice([name for name in earlier if name != self.name])
        return self._input(lambda x: _values(x.shape, x))

    def mask(self) -> str:
        return self._input(lambda x: torch.rand(x.shape, device=x.device) < 0.5)

    def short(self) -> str:
        """Like the operand, with a few rows."""
        rows = self.chooser.choice([1, 4, 32])
        return self._input(lambda x: _values((*x.shape[:-2], rows, x.size(-1)), x))

    def narrow(self) -> str:
        columns = self.chooser.choice([1, 4, 32])
        return self._input(lambda x: _values((*x.shape[:-1], columns), x, x.size(-2) ** -0.5))

    def rows(self) -> str:
        return self._input(lambda x: torch.randperm(len(x), device=x.device))

    def columns(self) -> str:
        return self._input(lambda x: torch.randint(x.size(-1), x.shape, device=x.device))

    def classes(self) -> str:
        return self._input(lambda x: torch.randint(x.size(1), x[:, 0].shape, device=x.device))

    def dim(self) -> int:
        return self.chooser.choice([-1, *range(self.operand.dim())])

    def dtype(self) -> torch.dtype:
        return _draw_dtype(self.chooser)

    def stride(self) -> int:
        return self.chooser.choice([1, 1, 2])

    def features(self) -> int:
        return self.operand.size(-1)

    def channels(self) -> int:
        return self.operand.size(1)

    def row(self) -> str:
        return self._weight(self.features())

    def channel(self) -> str:
        return self._weight(self.channels())

    def edges(self) -> str:
        name = self._weight(self.chooser.choice([3, 16, 200]))
        edges = self.weights[name.removeprefix("self.")]
        edges.copy_(edges.sort()[0])
        return name

    def table(self) -> str:
        return self._weight(2, 4)

    def square(self) -> str:
        return self._factor(self.features(), self.features())

    def matrix(self) -> str:
        return self._factor(self.chooser.choice(_LENGTHS), self.features())

    def filters(self) -> str:
        window = [self.chooser.choice([1, 3, 3, 5])] * (self.operand.dim() - 2)
        return self._factor(self.chooser.choice([3, 8, 16, 32, 64, 128]), self.channels(), *window)

    def planes(self) -> str:
        return self._weight(self.channels(), 1, 3, 3, scale=1 / 3)

    def _column(self) -> str:
        return self._input(lambda x: _values((*x.shape[:-1], 1), x))

    def _input(self, make: InputMaker) -> str:
        name = f"v{len(self.values) + len(self.inputs)}"
        self.inputs[name] = make
        return name

    def _factor(self, results: int, terms: int, *window: int) -> str:
        work = self.operand.numel() * results * math.prod(window)
        most = _MOST_ELEMENTS[self.operand.device.type]
        if work > _MOST_PRODUCTS[self.operand.device.type] or results * terms > 4 * most:
            raise _Unsuitable
        if self.operand.numel() // terms * results > 4 * most:
            raise _Unsuitable
        return self._weight(results, terms, *window, scale=(terms * math.prod(window)) ** -0.5)

    def _weight(self, *shape: int, scale: float = 1) -> str:
        name = f"w{len(self.weights)}"
        self.weights[name] = _values(shape, self.operand, scale)
        return f"self.{name}"


def draw_program(chooser: random.Random, device: str, changes_sizes: bool) -> Program:
    torch.manual_seed(chooser.getrandbits(32))
    calls = [{"v0": first} for first in _draw_inputs(chooser, device, changes_sizes)]
    inputs = [dict(values) for values in calls]
    statements: list[Statement] = []
    weights: dict[str, Tensor] = {}
    length = chooser.randint(2, _MOST_STATEMENTS)
    while len(statements) < length:
        # A result with few elements leaves little to do, so the next statement starts a branch.
        sizeable = [name for name, each in calls[0].items() if each.dim() > 1]
        made = [name for name in sizeable if name == "v0" or name not in inputs[0]]
        fields = Fields(chooser, made[-1], calls[0], dict(weights))
        family = chooser.choice(list(FAMILIES))
        try:
            source = chooser.choice(FAMILIES[family]).format_map(fields)
            statement = Statement(f"v{len(calls[0]) + len(fields.inputs)}", source)
            found = [_evaluate(statement, fields, values, family) for values in calls]
        except (_Unsuitable, RuntimeError, ValueError, IndexError, TypeError, AssertionError):
            continue
        for values, given, new in zip(calls, inputs, found, strict=True):
            values |= new
            given |= {name: new[name] for name in fields.inputs}
        statements.append(statement)
        weights = fields.weights
    return Program(statements, weights, inputs)


def _draw_inputs(chooser: random.Random, device: str, changes_sizes: bool) -> list[Tensor]:
    most = _MOST_ELEMENTS[device] // (4 if changes_sizes else 1)
    elements = 2 ** chooser.uniform(3, math.log2(most))
    rank = chooser.choice([2, 2, 3, 4, 4])
    inner = [most]
    while math.prod(inner) > elements:
        inner = [chooser.choice(_LENGTHS) for _ in range(rank - 1)]
    rows = round(elements / math.prod(inner))
    counts = [rows]
    if changes_sizes:
        counts = chooser.sample(
            range(max(rows // 2, 2), rows + 2 + _CHANGING_SIZES), _CHANGING_SIZES
        )
    like = torch.empty(0, dtype=_draw_dtype(chooser), device=device)
    lay_out = _LAYOUTS[chooser.choice(["contiguous"] * 3 + list(_LAYOUTS))]
    return [lay_out(_values((count, *inner), like)) for count in counts]


def _evaluate(
    statement: Statement, fields: Fields, values: dict[str, Tensor], family: str
) -> dict[str, Tensor]:
    """The new inputs of one call, and its result."""
    operand = values[fields.name]
    if family == "attention":
        is_long = operand.numel() * operand.size(-2) > _MOST_PRODUCTS[operand.device.type] // 8
        if is_long or operand.dim() != 4:
            raise _Unsuitable
    if family == "scans" and operand.is_cuda and max(operand.shape[:-1]) > _LONGEST_OUTER_SCAN:
        raise _Unsuitable
    new = {name: make(operand) for name, make in fields.inputs.items()}
    result = statement.evaluate(values | new, fields.weights)
    is_sized = 0 < result.numel() <= 4 * _MOST_ELEMENTS[operand.device.type] and result.dim() < 6
    if not is_sized or not result.isfinite().all():
        raise _Unsuitable
    return new | {statement.name: result}
