"""Races the engines on whole models."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import torch

from benchmark import report, roofline
from benchmark.engines import Contestant
from benchmark.measurement import COLD_CALLS, outputs
from benchmark.model_engines import MODEL_ENGINES, OWN_THREADS, PEERS, Exported
from benchmark.models import Model
from benchmark.side_by_side import run_races
from benchmark.timing import race, time_calls
from fusewire import _testing

# Rounding errors grow from layer to layer, so an engine may stray from the float64 result this many
# times as far as eager does, plus as many epsilons of the largest value.
_ERROR_ALLOWED = 8


@dataclasses.dataclass
class _Result:
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    cold_seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    work: roofline.Work | None = None  # Only on the CPU.


def run(
    models: Mapping[str, Callable[[], Model]],
    engines: Sequence[str],
    device: str,
    dtype: torch.dtype,
    side_by_side: bool,
) -> None:
    report.print_heading("model", engines, with_kernels=False)
    races = {
        name: functools.partial(_prepare, make, engines, device, dtype)
        for name, make in models.items()
    }
    results = {}
    for name, result in run_races(races, side_by_side):
        results[name] = result
        seconds = {engine: result.seconds.get(engine, float("nan")) for engine in engines}
        report.print_times(name, seconds, "; ".join(result.notes))

    _print_ratios("the best peer on each", results, "fusewire", PEERS)
    _print_ratios("the same, through torch.compile", results, "c-fusewire", PEERS)
    _print_ratios("frozen TorchScript, through fusewire.load", results, "e-fusewire", ["fusewire"])
    _print_ratios("stock", results, "fusewire", ["stock"])
    _print_ratios("stock, both unfrozen", results, "u-fusewire", ["u-stock"])
    report.print_cold_starts({name: each.cold_seconds for name, each in results.items()}, engines)
    rates = {
        name: roofline.Work(result.work.operations / call, result.work.bytes / call)
        for name, result in results.items()
        if result.work and (call := result.seconds.get("fusewire"))
    }
    if rates:
        roofline.print_shares(rates)


def _prepare(
    make: Callable[[], Model], engines: Sequence[str], device: str, dtype: torch.dtype
) -> Callable[[], _Result]:
    torch.manual_seed(0)
    torch.compiler.reset()
    model = make().to(device, dtype)
    is_right = _checker(model)
    exported = Exported(model)
    result = _Result(work=roofline.work_of(model) if device == "cpu" else None)
    contestants = {}
    first_calls = {}
    for engine in engines:
        try:
            contestant = MODEL_ENGINES[engine](exported)
            _testing.take_log()
            first_calls[engine] = time_calls(contestant, model.inputs, COLD_CALLS)
            refused = sorted({refusal["op"] for refusal in _testing.take_log()["refusals"]})
            assert is_right(contestant), f"{engine} is wrong"
        except (RuntimeError, AssertionError):
            if "fusewire" in engine:
                raise
            result.notes.append(f"{engine} fails")
            continue
        contestants[engine] = contestant
        if engine == "fusewire":
            result.notes.append(_describe_last_call(refused))

    def finish() -> _Result:
        rests = not OWN_THREADS.isdisjoint(contestants)
        result.seconds = race(contestants, model.inputs, 9 if rests else 21, rests)
        for engine, seconds in result.seconds.items():
            result.cold_seconds[engine] = first_calls[engine] - COLD_CALLS * seconds
        return result

    return finish


def _checker(model: Model) -> Callable[[Contestant], bool]:
    dtype = next(model.module.parameters()).dtype
    device = str(model.inputs[0].device)
    (eager,) = outputs(Contestant(model.module), model.inputs)
    wide = model.to(device, torch.float64)
    (exact,) = outputs(Contestant(wide.module), wide.inputs)
    model.module.to(dtype)
    epsilon = torch.finfo(dtype).eps * exact.abs().max()
    allowed = _ERROR_ALLOWED * ((eager - exact).abs().max() + epsilon)

    def is_right(contestant: Contestant) -> bool:
        (actual,) = outputs(contestant, model.inputs)
        is_alike = actual.dtype == eager.dtype and actual.shape == eager.shape
        return is_alike and bool((actual - exact).abs().max() <= allowed)

    return is_right


def _describe_last_call(refused: Sequence[str]) -> str:
    log = _testing.take_log()
    text = f"{log['kernel_launches']} kernels, {log['library_calls']} library calls"
    if log["graph_launches"]:
        text += f" in {log['graph_launches']} graphs"
    return text + (f", and ATen ran {', '.join(refused)}" if refused else "")


def _print_ratios(rival: str, results: dict[str, _Result], ours: str, peers: Sequence[str]) -> None:
    ratios = {}
    for name, result in results.items():
        theirs = [result.seconds[peer] for peer in peers if peer in result.seconds]
        if theirs and ours in result.seconds:
            ratios[name] = min(theirs) / result.seconds[ours]
    if ratios:
        report.print_speed_ups(rival, ratios)
