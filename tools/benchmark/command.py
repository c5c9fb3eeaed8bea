"""Races Fusewire against eager, stock TorchScript and Inductor, in one process.

Each engine's result is checked before it is timed. Times are medians of interleaved rounds. Cold
start is the extra time of the first five calls, with the disk caches empty when the run begins.
"""

import argparse
import ctypes
import itertools
import os
import tempfile
import warnings
from collections.abc import Callable, Collection

import torch

from benchmark import operator_sweep, report, row_sweep
from benchmark.engines import ENGINES
from benchmark.measurement import measure
from benchmark.workloads import SIZES, WORKLOADS
from fusewire import _testing

_DTYPES = ("float32", "bfloat16", "float16", "float64")
_CACHE_VARIABLES = (
    "CUDA_CACHE_PATH",
    "FUSEWIRE_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)


def main() -> None:
    warnings.filterwarnings("ignore", message=r".*torch\.jit.* is deprecated")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Before anything starts CUDA, which reads its variable once.
        os.environ.update({name: os.path.join(folder, name) for name in _CACHE_VARIABLES})
        _testing.read_environment()
        _keep_freed_memory()
        _run(_parse_options())


def _run(options: argparse.Namespace) -> None:
    print(_describe_machine(options))
    dtype = getattr(torch, options.dtype)
    if options.sweep:
        _sweep(options, dtype)
        return
    for family, size in itertools.product(options.families, options.sizes):
        names = [name for name in options.workloads if WORKLOADS[name].family == family]
        if not names:
            continue
        report.print_heading(f"{family}, {size}", options.engines)
        table = {}
        for name in names:
            torch.manual_seed(0)
            workload = WORKLOADS[name]
            inputs = workload.make_inputs(SIZES[options.device][size], options.device, dtype)
            table[name] = measure(workload.function, inputs, options.engines)
            report.print_measurement(name, table[name])
        report.print_summary(table, options.engines)


def _sweep(options: argparse.Namespace, dtype: torch.dtype) -> None:
    os.environ["FUSEWIRE_MIN_GROUP_SIZE"] = "1"
    _testing.read_environment()
    if options.sweep == "rows":
        row_sweep.run(options.device, dtype, options.engines)
    else:
        operator_sweep.run(options.device, dtype)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("--device", choices=SIZES, default="cpu")
    parser.add_argument("--dtype", choices=_DTYPES, default="float32")
    parser.add_argument(
        "--sweep",
        choices=("rows", "operators"),
        help="instead of the workloads, time lone operators over many row lengths, or many shapes",
    )
    lists = {
        "--sizes": list(SIZES["cpu"]),
        "--families": list(dict.fromkeys(workload.family for workload in WORKLOADS.values())),
        "--workloads": list(WORKLOADS),
        "--engines": list(ENGINES),
    }
    for flag, choices in lists.items():
        description = f"some of {', '.join(choices)}, joined by commas (default: all)"
        parser.add_argument(flag, type=_some_of(choices), default=choices, help=description)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no CUDA device")
    return options


def _some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(name.strip() for name in text.split(",")))
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return names

    return parse


def _keep_freed_memory() -> None:
    """Page faults on fresh outputs would swamp large CPU kernels, so all engines reuse one heap."""
    trim_threshold, mmap_max = -1, -4  # M_TRIM_THRESHOLD and M_MMAP_MAX in glibc's malloc.h.
    libc = ctypes.CDLL(None)
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, 2**31 - 1)


def _describe_machine(options: argparse.Namespace) -> str:
    text = f"PyTorch {torch.__version__}, {options.dtype}, "
    if options.device == "cuda":
        return text + torch.cuda.get_device_name()
    text += f"{torch.backends.cpu.get_cpu_capability()} CPU, {torch.get_num_threads()} threads"
    if "inductor" in options.engines:
        # Importing Inductor takes seconds, so a run without it does not.
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        # It turns scalar in silence if its probe cannot link SLEEF, and is then no fair peer.
        text += f"; Inductor's vectors: {pick_vec_isa() or 'NONE, so its times mean little'}"
    return text
