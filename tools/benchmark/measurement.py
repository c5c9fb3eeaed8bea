"""Measures one workload at one size on every engine."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

import fusewire
from benchmark.back_end_share import measuring_share
from benchmark.bandwidth import bytes_of
from benchmark.engines import Contestant, Engines
from benchmark.timing import race, time_calls
from benchmark.workloads import Arguments, Function
from fusewire import _testing

COLD_CALLS = 5
# In epsilons of the largest value. Inductor skips the rounding between operators, so it needs room;
# the tests hold Fusewire to much less.
_ERROR_ALLOWED = 16


@dataclasses.dataclass(frozen=True)
class Measurement:
    seconds: dict[str, float]  # A warm call, by engine.
    cold_seconds: dict[str, float]  # The extra time of the first calls, for engines that compiled.
    kernel_launches: int  # In a call of Fusewire's.
    refused: list[str]  # The operators that Fusewire left to ATen.
    least_bytes: int  # That a call must move: each input and each output once.


def measure(
    function: Function, arguments: Arguments, engines: Engines, only_back_ends: bool
) -> Measurement:
    """Raises AssertionError, before any race, if an engine's result is wrong.

    With `only_back_ends`, a cold start leaves out Dynamo and AOTAutograd.
    """
    expected = outputs(Contestant(function), arguments)
    contestants = {name: make(function) for name, make in engines.items()}

    _testing.take_log()
    compiled_before = fusewire.stats()["kernels_compiled"]
    time_first_calls = _time_back_end if only_back_ends else _time_first_calls
    first_calls = {
        name: time_first_calls(contestant, arguments)
        for name, contestant in contestants.items()
        if name != "eager"
    }
    if fusewire.stats()["kernels_compiled"] == compiled_before:
        first_calls.pop("fusewire", None)  # It knew the kernels, so that start was not cold.
    refused = sorted({refusal["op"] for refusal in _testing.take_log()["refusals"]})

    launches = {}
    for name, contestant in contestants.items():
        check_result(name, outputs(contestant, arguments), expected)
        launches[name] = _testing.take_log()["kernel_launches"]
    kernel_launches = launches.get("fusewire", 0)

    seconds = race(contestants, arguments)
    calls = 0 if only_back_ends else COLD_CALLS
    cold = {name: total - calls * seconds[name] for name, total in first_calls.items()}
    return Measurement(seconds, cold, kernel_launches, refused, bytes_of([*arguments, *expected]))


def _time_first_calls(contestant: Contestant, arguments: Arguments) -> float:
    return time_calls(contestant, arguments, COLD_CALLS)


def _time_back_end(contestant: Contestant, arguments: Arguments) -> float:
    with measuring_share() as share:
        time_calls(contestant, arguments, 1)
    return share.seconds


def outputs(contestant: Contestant, arguments: Arguments) -> tuple[Tensor, ...]:
    """The tensors that one call returns."""
    with torch.no_grad(), contestant.context():
        result = contestant.function(*arguments)
    return result if isinstance(result, tuple) else (result,)


def check_result(engine: str, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for got, wanted in zip(actual, expected, strict=True):
        epsilon = torch.finfo(wanted.dtype).eps if wanted.is_floating_point() else 0
        allowed = _ERROR_ALLOWED * epsilon * wanted.abs().max().item()
        torch.testing.assert_close(
            got, wanted, rtol=0, atol=allowed, msg=lambda text: f"{engine} is wrong: {text}"
        )
