"""Sizes start static and become symbolic, and a group never stops fusing."""

import itertools

import pytest
import torch

from harness import LAYOUTS, check, fresh, recording, sample


def scale_and_shift(x, bias):
    return torch.relu(x * 2 + bias)


def swap_halves(x, bias):
    half = x.size(1) // 2
    return torch.cat([-x[:, half:], x[:, :half]], 1) + bias


@pytest.mark.backends("native", "cuda")
@pytest.mark.parametrize("function", [scale_and_shift, swap_halves])
def test_of_a_thousand_sizes_none_after_the_third_compiles(function, backend):
    fused = fresh(function)
    fused(torch.ones(5, 4, device=backend.device), torch.ones(4, device=backend.device))
    # The rows change before the columns do, and the columns pass through every alignment.
    sizes = [(5, 4), (6, 4), *((2 + index % 37, 5 + index) for index in range(998))]
    for index, (rows, columns) in enumerate(sizes):
        x, bias = sample(rows, columns).to(backend.device), sample(columns).to(backend.device)
        with recording() as activity:
            result = fused(x, bias)
        assert torch.equal(result, function(x, bias))
        assert activity.fused_calls == 1
        if index >= 3:
            assert (activity.plans, activity.kernels_compiled) == (0, 0), (rows, columns)


def test_sizes_of_zero_and_one_after_symbolic_ones(backend):
    sizes = [(3, 5), (4, 6), (5, 7), (1, 7), (5, 1), (0, 7), (5, 0), (1, 1), (6, 8)]
    check(scale_and_shift, *((sample(m, n), sample(n)) for m, n in sizes), exact=True)


def test_sizes_that_were_equal_come_apart(backend):
    sizes = [(4, 4), (5, 5), (6, 6), (6, 9), (9, 6)]
    check("a * 2 + b.t()", *((sample(m, n), sample(n, m)) for m, n in sizes), exact=True)


@pytest.mark.backends("native", "simulated_gpu", "cuda")
def test_a_group_that_sees_every_layout_still_fuses(backend):
    calls = [
        (first(sample(3, 4, 5)), second(sample(3, 4, 5, seed=1)))
        for first, second in itertools.product(LAYOUTS.values(), repeat=2)
    ]
    report = check(scale_and_shift, *calls, exact=True)
    assert all(call.fused_calls == 1 for call in report.calls)


def test_a_dynamic_fusion_strategy_starts_symbolic():
    previous = torch.jit.set_fusion_strategy([("DYNAMIC", 10)])
    try:
        report = check(scale_and_shift, (sample(3, 5), sample(5)), (sample(4, 6), sample(6)))
    finally:
        torch.jit.set_fusion_strategy(previous)
    assert [call.plans for call in report.calls] == [1, 0]


def test_a_short_axis_that_changes_at_last_compiles_nothing(backend):
    sizes = [(40, 33, 3), (41, 33, 3), (42, 34, 3), (43, 35, 3), (44, 36, 2), (45, 37, 7)]
    calls = [(sample(m, 1, k), sample(n, k)) for m, n, k in sizes]
    report = check("(a - b).square().sum(-1).amin(1)", *calls)
    assert [call.plans for call in report.calls] == [1, 1, 2, 0, 0, 0]


def test_scalars_are_arguments(backend):
    report = check("a * b + c", *((sample(37), 0.5 + n, n + 2) for n in range(5)), exact=True)
    assert [call.plans for call in report.calls] == [1, 0, 0, 0, 0]


def test_identical_groups_share_a_kernel(backend):
    arguments = (sample(3, 5), sample(5))
    check(scale_and_shift, arguments)
    assert check(scale_and_shift, arguments).calls[0].kernels_compiled == 0
