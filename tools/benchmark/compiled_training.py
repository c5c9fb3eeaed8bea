"""Training steps through `torch.compile`: speed, loss, memory and cold start."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from benchmark import report
from benchmark.back_end_share import measuring_share
from benchmark.engines import Contestant
from benchmark.models import Model
from benchmark.timing import race
from fusewire import _testing

MODEL_NAMES = ("bert", "llama", "resnet18")

_BATCH = 8
_LOSS_STEPS = 50
_LEARNING_RATE = 1e-3  # At 1e-2 llama is chaotic: even eager parts from its own float64 run.
_MEBIBYTE = 2**20


class Trainer:
    """Fits a copy of a model to random targets by plain gradient descent, which runs in eager."""

    def __init__(self, model: Model, engine: str) -> None:
        self._module = copy.deepcopy(model.module).train()
        self._inputs = model.inputs
        self._forward: Callable[..., Tensor] = self._module
        if engine != "eager":
            self._forward = torch.compile(self._module, backend=engine)
        self._optimiser = torch.optim.SGD(self._module.parameters(), lr=_LEARNING_RATE)
        with torch.no_grad():
            torch.manual_seed(0)
            self._targets = torch.randn_like(model.module(*model.inputs))

    def step(self) -> Tensor:
        with torch.enable_grad():
            loss = nn.functional.mse_loss(self._forward(*self._inputs), self._targets)
            loss.backward()
        self._optimiser.step()
        self._optimiser.zero_grad()
        return loss.detach()


def batched(model: Model) -> Model:
    def batch_like(example: Tensor) -> Tensor:
        examples = example.expand(_BATCH, *example.shape[1:])
        if example.is_floating_point():
            return torch.randn_like(examples.contiguous())
        return torch.stack([row.roll(shift) for shift, row in enumerate(examples)])

    return dataclasses.replace(model, inputs=tuple(map(batch_like, model.inputs)))


@dataclasses.dataclass
class _Result:
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    own_cold_seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    peak_bytes: dict[str, int] = dataclasses.field(default_factory=dict)
    loss_drift: float = float("nan")


def run(
    models: Mapping[str, Callable[[], Model]],
    engines: Sequence[str],
    device: str,
    dtype: torch.dtype,
) -> None:
    report.print_heading(f"training step, batch {_BATCH}", engines, with_kernels=False)
    results = {}
    for name, make in models.items():
        torch.manual_seed(0)
        torch.compiler.reset()
        model = batched(make()).to(device, dtype)
        _testing.take_log()
        results[name] = _measure(model, engines, device)
        refused = sorted({refusal["op"] for refusal in _testing.take_log()["refusals"]})
        report.print_times(name, results[name].seconds, ", ".join(refused))

    for peer in set(engines) - {"fusewire"} if "fusewire" in engines else ():
        ratios = {name: r.seconds[peer] / r.seconds["fusewire"] for name, r in results.items()}
        report.print_speed_ups(peer, ratios)
    for name, result in results.items():
        memory = _listed({e: size / _MEBIBYTE for e, size in result.peak_bytes.items()})
        print(f"\n{name}\n  peak memory above the weights (MiB): {memory}")
        print(f"  the back end's share of the first step (s): {_listed(result.own_cold_seconds)}")
        print(f"  worst gap from eager's loss in {_LOSS_STEPS} steps: {result.loss_drift:.1e}")


def _listed(figures: dict[str, float]) -> str:
    return ", ".join(f"{engine} {figure:.2f}" for engine, figure in figures.items())


def _measure(model: Model, engines: Sequence[str], device: str) -> _Result:
    result = _Result()
    trainers = {engine: Trainer(model, engine) for engine in engines}
    losses = {}
    for engine, trainer in trainers.items():
        torch.manual_seed(1)
        with measuring_share() as share:
            losses[engine] = [trainer.step()]
        if engine != "eager":
            result.own_cold_seconds[engine] = share.seconds
        if engine != "inductor":  # Its dropout has other numbers, so its loss goes another way.
            losses[engine] += [trainer.step() for _ in range(_LOSS_STEPS - 1)]
        result.peak_bytes[engine] = peak_bytes(trainer.step, device)
    if {"eager", "fusewire"} <= set(engines):
        gaps = torch.stack(losses["fusewire"]) / torch.stack(losses["eager"]) - 1
        result.loss_drift = gaps.abs().max().item()
    contestants = {engine: Contestant(trainer.step) for engine, trainer in trainers.items()}
    result.seconds = race(contestants, (), rounds=7)
    return result


def peak_bytes(step: Callable[[], Any], device: str) -> int:
    """Of what one step takes from PyTorch's allocator."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as record:
        step()
    assert record.kineto_results is not None
    events = [event for event in record.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(max(itertools.accumulate((event.nbytes() for event in events), initial=0)))
