"""The benchmark's workloads are right, and take as few kernels as they should."""

import functools

import pytest
import torch

from benchmark.workloads import SIZES, WORKLOADS
from harness import check

MOST_KERNELS = {
    "box_iou": 3,
    "radial_messages": 2,  # One clears the destination.
    # Long rows, and those with few outputs, are reduced in chunks whose results are then merged.
    "huber_mean": 2,
    "relu_bias_gradient": 2,
    "token_loss": 2,
}


def check_workload(name, row_counts, dtype):
    workload = WORKLOADS[name]
    calls = [functools.partial(workload.make_inputs, rows, "cpu", dtype) for rows in row_counts]
    report = check(workload.function, *calls, min_group_size=None)
    stores_cosines = name == "radial_messages" and dtype == torch.float64
    for call in report.calls:
        assert call.fused_calls == 1
        assert 1 <= call.kernel_launches <= MOST_KERNELS.get(name, 1) + stores_cosines


@pytest.mark.parametrize("name", WORKLOADS)
def test_static_then_odd_symbolic_sizes(name, backend):
    check_workload(name, [4, 9, 13], torch.float32)


@pytest.mark.backends("native", "cuda")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", WORKLOADS)
def test_sizes_that_take_many_threads(name, dtype, backend):
    if name == "rmsnorm" and dtype == torch.float64:
        pytest.skip("it computes in float32, whatever the dtype")
    check_workload(name, [SIZES["cpu"]["medium"], 1021], dtype)
