"""`fusewire bench`."""

import argparse
import statistics
import time
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import fusewire
from _fusewire_command import saved_model
from _fusewire_command.exported_file import ExportedFile
from _fusewire_command.inputs import make_arguments
from _fusewire_command.progress import progress
from fusewire._explain.findings import count, duration
from fusewire._explain.recording import CALLS_TO_WARM_UP

_ROUNDS = 9
_SECONDS_PER_ROUND = 0.1


class _Contender:
    """One load of the model, which is called with fusion on or off."""

    def __init__(self, fuses: bool, options: argparse.Namespace) -> None:
        self._fuses = fuses
        self._device = saved_model.device_of(options)
        self.model = saved_model.load(options)
        self.is_exported = isinstance(self.model, ExportedFile)
        self.name = "Fusewire" if fuses else "Unfused" if self.is_exported else "Stock"
        self._arguments = make_arguments(self.model, options.inputs, self._device)
        self.first_calls_seconds = 0.0
        self.rounds: list[float] = []

    def warm_up(self) -> Any:
        """Returns the last call's result."""
        with fusewire.enabled(self._fuses):
            for _ in range(CALLS_TO_WARM_UP):
                torch.manual_seed(0)
                arguments = saved_model.copies_of(self._arguments)
                start = self._now()
                result = self.model(*arguments)
                self.first_calls_seconds += self._now() - start
        return result

    def run_round(self) -> None:
        with fusewire.enabled(self._fuses):
            start, calls = self._now(), 0
            while time.perf_counter() < start + _SECONDS_PER_ROUND or calls == 0:
                self.model(*self._arguments)
                calls += 1
            self.rounds.append((self._now() - start) / calls)

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()


def run(options: argparse.Namespace) -> None:
    saved_model.require_fusion()
    saved_model.set_up(options)
    stock, fused = _Contender(False, options), _Contender(True, options)
    with saved_model.calling(stock.model, options.inputs, options):
        with progress("Compiling"):
            difference = _largest_difference(stock.warm_up(), fused.warm_up())
        with progress(f"Timing {_ROUNDS} rounds"):
            for _ in range(_ROUNDS):
                stock.run_round()
                fused.run_round()

    print(f"{'':<10}{'A call':>12}{f'First {CALLS_TO_WARM_UP} calls':>16}")
    for each in (stock, fused):
        call, first = duration(statistics.median(each.rounds)), duration(each.first_calls_seconds)
        print(f"{each.name:<10}{call:>12}{first:>16}")
    speed_up = statistics.median(stock.rounds) / statistics.median(fused.rounds)
    place = (
        count(torch.get_num_threads(), "CPU thread") if options.device == "cpu" else options.device
    )
    rival = "PyTorch's operators" if stock.is_exported else "stock TorchScript"
    print(f"\nSpeed-up over {rival}: {speed_up:.2f}x, on {place}.")
    print(f"Largest difference between results: {difference:.1e} of the largest value.")
    saved_model.say_if_nothing_fused()


def _largest_difference(expected: Any, actual: Any) -> float:
    largest = 0.0
    for a, b in zip(tree_leaves(expected), tree_leaves(actual), strict=True):
        if not isinstance(a, torch.Tensor) or a.layout != torch.strided or a.numel() == 0:
            continue
        if a.shape != b.shape:
            return float("inf")
        a, b = (_as_real(each.detach()) for each in (a, b))
        gaps = torch.where((a == b) | (a.isnan() & b.isnan()), 0, (a - b).abs())
        scale = a.nan_to_num(0, 0, 0).abs().max().item() or 1
        largest = max(largest, gaps.nan_to_num(float("inf"), float("inf")).max().item() / scale)
    return largest


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_quantized:
        return tensor.dequantize().double()
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).double()
