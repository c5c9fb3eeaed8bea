"""Operators that ATen runs within a plan."""

import pytest
import torch

from harness import LAYOUTS, Steps, check, sample

pytestmark = [pytest.mark.backends("native", "cuda"), pytest.mark.usefixtures("backend")]


def test_a_step_does_not_end_the_plan():
    a, b = sample(5, 7, dtype=torch.int32), sample(7, dtype=torch.int64, seed=1)
    calls = (a, b), (LAYOUTS["reversed_strides"](a), b), (a.float(), b)
    report = check("torch.lcm(a + 1, b).abs() * a", *calls, steps=Steps.LIBRARY)
    assert (report.calls[0].fused_calls, report.calls[0].library_calls) == (1, 1)
