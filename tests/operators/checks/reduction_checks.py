"""Inputs and checks that the tests of reductions share."""

import itertools
import math

import pytest
import torch
from torch.utils import _pytree as pytree

from harness import LAYOUTS, backends, environment, recording, sample
from harness.arguments import describe, make_arguments
from harness.front_ends import prepare
from harness.outcome import tensors_in

# What a lowering decides is the same on every CPU back end, and the interpreter compiles nothing.
sweep = pytest.mark.backends("interpreter", "cuda")
compiled_sweep = pytest.mark.backends("interpreter", "native", "simulated_gpu", "cuda")

FEW_ULP = 4


def small_numbers(*shape, dtype=torch.float32, seed=0):
    """Whole numbers, with many ties and zeros. Their sums are exact in any order."""
    return (sample(*shape, dtype=torch.int64, seed=seed) % 7 - 3).to(dtype)


def special_rows(dtype=torch.float32, length=37):
    """Ordinary rows with each pair of special values in them, and rows of one such value."""
    specials = (1.0, 0.0, math.inf, -math.inf, math.nan)
    pairs = list(itertools.product(specials, repeat=2))
    rows = sample(len(pairs), length, dtype=dtype)
    rows[:, [1, -1]] = torch.tensor(pairs, dtype=dtype)
    return torch.cat([rows, torch.tensor(specials, dtype=dtype)[:, None].expand(-1, length)])


def layouts_of(tensor):
    """In each of the harness's layouts, with channels last, and with gaps in the batch."""
    channels_last = tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    spaced = tensor.repeat_interleave(2, dim=0)[::2]
    return [*(layout(tensor) for layout in LAYOUTS.values()), channels_last, spaced]


def check_accuracy(sources, arguments):
    """Asserts that each expression fuses, and errs by at most twice as much as eager and a few ULP.

    Errors are against float64, and are the worst over each result.
    """
    __tracebackhide__ = True
    arguments = make_arguments(arguments, backends.current().device)
    precise = pytree.tree_map_only(torch.Tensor, torch.Tensor.double, arguments)
    eager, fused = prepare(f"({', '.join(sources)},)", arguments)
    with environment(FUSEWIRE_MIN_GROUP_SIZE=1):
        fused(*arguments)
        with recording() as activity:
            results = fused(*arguments)
    assert activity.fused_calls
    assert not activity.refusals

    for source, *sides in zip(sources, results, eager(*arguments), eager(*precise), strict=True):
        for actual, expected, truth in zip(*map(tensors_in, sides), strict=True):
            what = f"{source} of {describe(arguments)}"
            assert (actual.dtype, actual.stride()) == (expected.dtype, expected.stride()), what
            few_ulp = FEW_ULP * torch.finfo(actual.dtype).eps * truth.abs().max()
            allowed = 2 * (expected - truth).abs().max() + few_ulp
            assert (actual - truth).abs().max() <= allowed, what
