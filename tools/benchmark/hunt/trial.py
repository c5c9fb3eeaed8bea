"""Runs one program through one front end, beside its peers."""

import concurrent.futures
import dataclasses
import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

import fusewire
from benchmark.compiled_training import peak_bytes
from benchmark.engines import Contestant
from benchmark.hunt.program import Program
from benchmark.timing import race, time_calls
from fusewire import _testing

SLOWEST_ALLOWED = 0.9
_ROUNDS = 5
_MEMORY_FACTOR = 1.5
_SPARE_BYTES = 4 << 20
# In the second half of the sizes. A longer row or a larger product may well get another plan.
_MOST_LATE_PLANS = 2

Calls = Sequence[tuple[Tensor, ...]]
Function = Callable[..., object]


def _scripted(module: nn.Module, _calls: Calls, _is_ours: bool) -> Function:
    scripted: Function = torch.jit.script(module)
    return scripted


def _frozen(module: nn.Module, _calls: Calls, _is_ours: bool) -> Function:
    frozen: Function = torch.jit.freeze(torch.jit.script(module))
    return frozen


def _compiled(module: nn.Module, _calls: Calls, is_ours: bool) -> Function:
    return torch.compile(module, backend="fusewire" if is_ours else "eager")


def _exported(module: nn.Module, calls: Calls, is_ours: bool) -> Function:
    shapes = [
        {
            dim: torch.export.Dim.AUTO
            for dim in range(first.dim())
            if any(other.size(dim) != first.size(dim) for other in others)
        }
        for first, *others in zip(*calls, strict=True)
    ]
    program = torch.export.export(module, calls[0], dynamic_shapes=shapes)
    return fusewire.load(program) if is_ours else program.module()


# Each gives Fusewire's form of a module, or else stock PyTorch's.
FRONT_ENDS = {
    "scripted": _scripted,
    "frozen": _frozen,
    "compiled": _compiled,
    "exported": _exported,
}


class NoPeer(Exception):
    """Stock PyTorch's own front end cannot run the program."""


@dataclasses.dataclass(frozen=True)
class Result:
    seconds: dict[str, float]
    speed_up: float
    findings: dict[str, str]  # Their descriptions, by kind.


def try_program(program: Program, front_end: str) -> Result:
    torch.compiler.reset()
    calls = program.arguments()
    contestants = {"eager": _over_calls(program.module(), calls, is_ours=False)}
    try:
        contestants["stock"] = _warm(program, front_end, is_ours=False)[0]
    except Exception as error:
        raise NoPeer from error
    contestants["fusewire"], late_plans = _warm(program, front_end, is_ours=True)

    seconds = {name: total / len(calls) for name, total in race(contestants, (), _ROUNDS).items()}
    bar = min(seconds["eager"] + _entry_seconds(front_end), seconds["stock"])
    speed_up = bar / seconds["fusewire"]
    findings = {}
    if speed_up < SLOWEST_ALLOWED:
        findings["slow"] = f"it runs at {speed_up:.2f}x"
    eagers, ours = _peak_bytes(contestants, calls[0][0].device.type)
    if ours > _MEMORY_FACTOR * eagers + _SPARE_BYTES:
        findings["memory"] = f"it holds {ours >> 20} MiB, and eager {eagers >> 20}"
    if late_plans > _MOST_LATE_PLANS:
        findings["plans"] = f"the last {len(calls) // 2} sizes made {late_plans} plans"
    return Result(seconds, speed_up, findings)


def _over_calls(function: Function, calls: Calls, is_ours: bool) -> Contestant:
    def make_calls() -> tuple[Tensor, ...]:
        for arguments in calls:
            function(*arguments)
        return ()

    return Contestant(make_calls, functools.partial(fusewire.enabled, is_ours))


def _warm(program: Program, front_end: str, is_ours: bool) -> tuple[Contestant, int]:
    """And the plans that the second half of the calls made."""
    calls = program.arguments()
    with torch.no_grad(), fusewire.enabled(is_ours):
        function = FRONT_ENDS[front_end](program.module(), calls, is_ours)
    half = (len(calls) + 1) // 2
    time_calls(_over_calls(function, calls[:half], is_ours), (), 2)
    _testing.take_log()
    contestant = _over_calls(function, calls, is_ours)
    time_calls(contestant, (), 2)
    return contestant, _testing.take_log()["plans"]


@functools.cache
def _entry_seconds(front_end: str) -> float:
    """What TorchScript or Dynamo adds to any call, which no compiler behind it can win back."""
    if front_end == "exported":
        return 0
    calls = [(torch.ones(1),)]
    stock = FRONT_ENDS[front_end](nn.Tanh().eval(), calls, False)
    contestants: dict[str, Function] = {"eager": nn.Tanh(), "stock": stock}
    seconds = race(
        {name: _over_calls(each, calls, False) for name, each in contestants.items()}, ()
    )
    return max(seconds["stock"] - seconds["eager"], 0)


def _peak_bytes(contestants: dict[str, Contestant], device: str) -> tuple[int, int]:
    """Eager's, and Fusewire's on a new thread, which has kept no workspace yet."""

    def measure(engine: str) -> int:
        return peak_bytes(lambda: time_calls(contestants[engine], (), 1), device)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(time_calls, contestants["eager"], (), 1).result()  # Libraries make theirs.
        return measure("eager"), pool.submit(measure, "fusewire").result()
