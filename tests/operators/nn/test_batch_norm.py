"""Batch norm in inference, and PReLU: the operators that work channel by channel."""

import pytest
import torch
from pointwise_checks import check_together

from harness import FLOAT_DTYPES, LAYOUTS, check, sample

CHANNELS = 5
SPELLINGS = (
    "F.batch_norm(a, b, c, d, e)",
    "F.batch_norm(a, b, c)",
    "F.batch_norm(a, b, c, None, e, eps=0.5)",
    "torch.native_batch_norm(a, d, e, b, c, False, 0.1, 1e-5)",
    "torch._native_batch_norm_legit_no_training(a, d, None, b, c, 0.1, 1e-5)",
)


def parameters(dtype=torch.float32, channels=CHANNELS):
    mean, deviation, weight, bias = (sample(channels, seed=seed) for seed in range(1, 5))
    return tuple(each.to(dtype) for each in (mean, deviation**2 + 0.5, weight, bias))


@pytest.mark.backends("interpreter", "native", "cuda")
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_dtypes(backend, dtype):
    batch = sample(2, CHANNELS, 3, 7, dtype=dtype)
    for layout in (batch, LAYOUTS["every_other"](batch)):
        for parameter_dtype in {dtype, torch.promote_types(dtype, torch.float32)}:
            check_together(SPELLINGS, (layout, *parameters(parameter_dtype)))


@pytest.mark.backends("interpreter", "cuda")
@pytest.mark.parametrize("sizes", [(4,), (1, 3), (2, 3, 4), (1, 1, 1), (2, 1, 3, 2)], ids=str)
def test_layouts(backend, sizes):
    batch = sample(sizes[0], CHANNELS, *sizes[1:])
    channels_last = batch.movedim(1, -1).contiguous().movedim(-1, 1)
    layouts = [layout(batch) for layout in LAYOUTS.values()]
    layouts += [channels_last, channels_last[::2]]
    sources = (*SPELLINGS, "F.prelu(a, d)", "F.prelu(a, d[:1])", "F.prelu(a, d[0])")
    check_together(sources, *[(layout, *parameters()) for layout in layouts])


@pytest.mark.backends("interpreter", "cuda")
def test_bad_arguments_raise(backend):
    sources = ("F.batch_norm(a, b, c, d, e)", "F.prelu(a, d)")
    check_together(sources, (sample(2, CHANNELS + 1, 3), *parameters()))
    check_together(sources, (sample(2, CHANNELS, 3), *parameters(torch.float64)))
    check_together(sources, (sample(2, CHANNELS, 3, dtype=torch.int32), *parameters(torch.int32)))


@pytest.mark.backends("interpreter", "cuda")
@pytest.mark.front_ends("torchscript")
def test_strided_running_statistics_are_updated_only_where_eager_does(backend):
    statistics = (sample(2 * CHANNELS, seed=seed).abs() for seed in (5, 6))
    call = (sample(2, CHANNELS, 3), *statistics, *parameters()[2:])
    source = "F.batch_norm(a * 2, b[::2], c[::2], d, e, True) + 1"
    check(source, call, unfused=["aten::batch_norm"])


@pytest.mark.backends("interpreter", "cuda")
@pytest.mark.front_ends("torchscript")
def test_training_updates_the_running_statistics(backend):
    """`check` also sees that their version counters stay as they are, unless `add_` follows."""
    call = (sample(2, CHANNELS, 3), *parameters())
    check("F.batch_norm(a * 2, b, c, d, e, True) + 1", call)
    twice = "y = F.batch_norm(F.batch_norm(a, b, c, d, e, True), b, c, None, None, True, 0.5)"
    check(f"c.add_(1)\n{twice}\nreturn y, b * 2", call)
