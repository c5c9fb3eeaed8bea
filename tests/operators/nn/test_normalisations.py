"""Layer, RMS, group and instance norm, and batch norm with the batch's own statistics."""

import pytest
import torch
from pointwise_checks import check_together
from reduction_checks import check_accuracy, compiled_sweep, layouts_of, special_rows, sweep

from harness import FLOAT_DTYPES, check, sample

CHANNELS = 6
WIDTH = 7

# The weights and biases are b and c for the last dimension, and d and e for the channels.
LAYER = (
    "torch.native_layer_norm(a, [a.size(-1)], b, c, 1e-5)",
    "torch.layer_norm(a, [a.size(-1)], None, c, 0.5)",
    "torch.layer_norm(a, a.shape[1:])",
)
RMS = ("torch.rms_norm(a, [a.size(-1)], b, 1e-3)", "torch.rms_norm(a, a.shape[1:])")
GROUP = ("torch.group_norm(a, 2, d, e)", "torch.group_norm(a, 1, d)")
BATCH = (
    "torch.native_batch_norm(a, d, e, None, None, True, 0.1, 1e-5)",
    "torch._native_batch_norm_legit(a, None, e, True, 0.1, 1e-5)",
    "torch.batch_norm(a, d, e, None, None, True, 0.1, 1e-3, True)",
)
INSTANCE = ("torch.instance_norm(a, d, e, None, None, True, 0.1, 1e-5, True)",)
ALL = LAYER + RMS + GROUP + BATCH + INSTANCE


def with_parameters(batch, dtype=None):
    lengths = (batch.size(-1), batch.size(-1), batch.size(1), batch.size(1))
    dtype = dtype or batch.dtype
    return batch, *(sample(n, dtype=dtype, seed=seed) for seed, n in enumerate(lengths, start=1))


def test_on_every_backend(backend):
    sources = (LAYER[0], RMS[0], GROUP[0], BATCH[0], *INSTANCE)
    check_together(sources, with_parameters(sample(3, CHANNELS, 37)))


@compiled_sweep
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_reduced_floats(backend, dtype):
    check_accuracy(ALL, with_parameters(sample(3, CHANNELS, 5, WIDTH, dtype=dtype)))


@sweep
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize(
    ("dtype", "parameter_dtype"),
    [
        (torch.float64, torch.float64),
        (torch.bfloat16, torch.float32),
        (torch.float16, torch.float32),
        (torch.float16, torch.bfloat16),
        (torch.float32, torch.float64),
        (torch.float32, torch.float16),
        (torch.int32, torch.int32),
    ],
    ids=str,
)
def test_dtypes_of_parameters(backend, dtype, parameter_dtype):
    check_together(ALL, with_parameters(sample(3, CHANNELS, WIDTH, dtype=dtype), parameter_dtype))


@sweep
@pytest.mark.parametrize(
    "sizes",
    [(5, 6), (2, 6, 7), (2, 6, 3, 5), (1, 6, 1, 7), (3, 6, 1, 1), (2, 6, 2, 1, 5)],
    ids=str,
)
def test_layouts(backend, sizes):
    # Eager's own result for a row of one repeated value is its rounding error times 1 / sqrt(eps).
    sources = [source.replace("1e-5", "0.5") for source in ALL]
    for layout in layouts_of(sample(*sizes)):
        check_together(sources, with_parameters(layout))


@compiled_sweep
@pytest.mark.front_ends("torchscript")
def test_sizes_change(backend):
    sizes = [(3, 6, 7), (4, 6, 19), (5, 10, 9), (2, 14, 33)]
    calls = [with_parameters(sample(*size)) for size in sizes]
    report = check(", ".join((LAYER[0], RMS[0], GROUP[0], BATCH[0], *INSTANCE)), *calls)
    assert report.calls[-1].plans == 0


@sweep
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_statistics_of_groups(backend, dtype):
    source = "torch.native_group_norm(a, d, e, 3, 6, 7, 3, 1e-5)"
    call = with_parameters(sample(3, CHANNELS, WIDTH, dtype=dtype))
    if dtype == torch.float64:
        check(source, call)
    else:
        check_accuracy([source], call)


@compiled_sweep
def test_special_values(backend):
    sources = (
        "torch.layer_norm(a, [36])",
        "torch.rms_norm(a, [36])",
        "torch.group_norm(a[:, None], 1)",
        "torch.batch_norm(a[None], None, None, None, None, True, 0.1, 1e-5, False)",
    )
    # On CUDA, eager's rms_norm spreads an infinity as NaN if 4 does not divide the length.
    check_together(sources, (special_rows(length=36),), signed_zeros=False)


@sweep
def test_empty_batch(backend):
    call = with_parameters(sample(0, CHANNELS, WIDTH))
    check_together(LAYER + RMS + GROUP, call)
    unfused = ["aten::batch_norm", "aten::instance_norm"]
    check_together((BATCH[-1], *INSTANCE), call, must_fuse=False, unfused=unfused)


@sweep
@pytest.mark.parametrize(
    "source",
    [
        "torch.layer_norm(a, [6])",
        "torch.layer_norm(a, [1, 3, 6, 7])",
        "torch.layer_norm(a, [7], d)",
        "torch.layer_norm(a, [7], b, c[None])",
        "torch.layer_norm(a, [7], b, c.double())",
        "torch.rms_norm(a, [6])",
        "torch.rms_norm(a, [7], b[:1])",
        "torch.group_norm(a, 4)",
        "torch.group_norm(a, 0)",
        "torch.group_norm(a, 2, b)",
        "torch.group_norm(b, 1)",
        "torch.native_group_norm(a, d, e, 3, 6, 8, 2, 1e-5)",
        "torch.batch_norm(a, b, c, None, None, True, 0.1, 1e-5, True)",
        "torch.batch_norm(a, d, e, None, None, False, 0.1, 1e-5, True)",
        "torch.instance_norm(a, d, e, None, None, False, 0.1, 1e-5, True)",
    ],
)
def test_bad_arguments_raise(backend, source):
    check(source, with_parameters(sample(3, CHANNELS, WIDTH)))


@sweep
def test_running_statistics_are_left_to_aten(backend):
    source = "torch.instance_norm(a * 2, None, None, d, e, True, 0.1, 1e-5, True) + 1"
    call = with_parameters(sample(3, CHANNELS, WIDTH))
    assert check(source, call, unfused=["aten::instance_norm"]).unfused


@pytest.mark.parametrize(("dim", "lengths"), [(0, (6, 1, 1)), (2, (1, 1, 7))])
def test_weight_normalisation(backend, dim, lengths):
    source = f"torch.ops.aten._weight_norm_interface(a, b, {dim})"
    check(source, (sample(6, 5, 7), sample(*lengths, seed=1)))
