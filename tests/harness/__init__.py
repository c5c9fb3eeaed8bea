"""Compares fused functions with eager PyTorch. Start at `check`.

def test_scaled_sum(backend):
    for dtype in FLOAT_DTYPES:
        check("torch.add(a, b, alpha=2)", (sample(3, 37, dtype=dtype), sample(37, seed=1)))
"""

from harness.backends import environment
from harness.checking import Steps, check
from harness.compiling import check_compiled
from harness.inputs import (
    ALL_DTYPES,
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    LAYOUTS,
    edge_values,
    sample,
    whole_numbers,
    whole_operands,
)
from harness.modes import deterministic_algorithms, threads
from harness.processes import output_of, run_in_two_processes, run_program, run_python
from harness.recording import recording
from harness.scripting import fresh, scripted_copy, stock

__all__ = [
    "ALL_DTYPES",
    "FLOAT_DTYPES",
    "INTEGER_DTYPES",
    "LAYOUTS",
    "Steps",
    "check",
    "check_compiled",
    "deterministic_algorithms",
    "edge_values",
    "environment",
    "fresh",
    "output_of",
    "recording",
    "run_in_two_processes",
    "run_program",
    "run_python",
    "sample",
    "scripted_copy",
    "stock",
    "threads",
    "whole_numbers",
    "whole_operands",
]
