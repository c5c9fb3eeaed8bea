"""Softmax and layer norm over rows of many lengths, to show any cliff between two schedules.

Each is a lone operator, which is the hardest case: fusion saves it no pass over memory. Fusewire
runs it twice, compiled for each length, and as one function whose sizes have become symbolic.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from benchmark import report
from benchmark.engines import ENGINES
from benchmark.measurement import check_result, outputs
from benchmark.timing import race, time_calls
from benchmark.workloads import Arguments, Function

_ELEMENTS = {"cpu": 1 << 20, "cuda": 1 << 25}
_POWERS_OF_TWO = [1 << exponent for exponent in range(3, 19)]
# One past a power of two is the worst for vectors and for classes of lengths.
_LENGTHS = sorted([*_POWERS_OF_TWO, *(n + 1 for n in _POWERS_OF_TWO[:-1]), 100, 777, 50257])


def softmax(x: Tensor, weight: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def layer_norm(x: Tensor, weight: Tensor) -> Tensor:
    return torch.layer_norm(x, [x.size(1)], weight, weight)


def run(device: str, dtype: torch.dtype, engines: Sequence[str]) -> None:
    for function in (softmax, layer_norm):
        _sweep(function, device, dtype, [name for name in engines if name != "stock"])


def _arguments(rows: int, length: int, device: str, dtype: torch.dtype) -> Arguments:
    return tuple(
        torch.randn(shape, device=device).to(dtype) for shape in [(rows, length), (length,)]
    )


def _sweep(function: Function, device: str, dtype: torch.dtype, engines: Sequence[str]) -> None:
    symbolic = ENGINES["fusewire"](function)
    for size in (3, 5, 6):
        time_calls(symbolic, _arguments(size + 4, size, device, dtype), 2)

    report.print_heading(function.__name__, [*engines, "symbolic"], with_kernels=False)
    table = {}
    for length in _LENGTHS:
        arguments = _arguments(_ELEMENTS[device] // length, length, device, dtype)
        expected = outputs(ENGINES["eager"](function), arguments)
        contestants = {name: ENGINES[name](function) for name in engines} | {"symbolic": symbolic}
        for name, contestant in contestants.items():
            time_calls(contestant, arguments, 2)
            check_result(name, outputs(contestant, arguments), expected)
        table[length] = race(contestants, arguments, rounds=5)
        report.print_times(f"{length:,}", table[length])
    if "eager" in engines:
        for name in [name for name in ("fusewire", "symbolic") if name in contestants]:
            ratios = {f"{n:,}": times["eager"] / times[name] for n, times in table.items()}
            report.print_speed_ups(f"eager, {name}", ratios)
