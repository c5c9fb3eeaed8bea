"""Measures the peak memory of a process that loads a frozen model and calls it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from benchmark.model_engines import Exported
from benchmark.models import Model

_MEBIBYTE = 2**20

# Code is left out: it is mapped from files, and shared among processes.
_PROGRAM = """
import sys, torch
if sys.argv[1] == "fusewire":
    import fusewire
module, inputs = torch.jit._serialization.load(sys.argv[2]), torch.load(sys.argv[3])
with torch.no_grad():
    for _ in range(10):
        module(*inputs)
fields = dict(line.split(":") for line in open("/proc/self/status"))
peak, code = (int(fields[name].split()[0]) * 1024 for name in ("VmHWM", "RssFile"))
print(peak - code, code)
"""


def run(models: Mapping[str, Callable[[], Model]], dtype: torch.dtype) -> None:
    columns = ("stock", "fusewire", "extra", "weights", "extra code")
    print(f"\n{'peak memory (MiB)':<26}{''.join(f'{column:>11}' for column in columns)}")
    for name, make in models.items():
        model = make().to("cpu", dtype)
        weights = sum(parameter.nbytes for parameter in model.module.parameters())
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, "model.pt"), Path(folder, "inputs.pt")]
            torch.jit.save(Exported(model).load(frozen=True), files[0])
            torch.save(model.inputs, files[1])
            (stock, stock_code), (ours, our_code) = (_peak(e, files) for e in ("stock", "fusewire"))
        figures = (stock, ours, ours - stock, weights, our_code - stock_code)
        print(f"{name:<26}{''.join(f'{value / _MEBIBYTE:>11.1f}' for value in figures)}")


def _peak(engine: str, files: list[Path]) -> tuple[int, int]:
    """The bytes of data, and of code."""
    environment = {name: value for name, value in os.environ.items() if name != "FUSEWIRE"}
    command = [sys.executable, "-W", "ignore", "-c", _PROGRAM, engine, *map(str, files)]
    data, code = subprocess.check_output(command, env=environment).split()
    return int(data), int(code)
