"""The losses that compare each element with its own target."""

import pytest
import torch
from pointwise_checks import check_together, operands
from reduction_checks import compiled_sweep, layouts_of, sweep

from harness import FLOAT_DTYPES, check, sample

NONE, MEAN, SUM = range(3)
WIDER_TARGET = ["aten::huber_loss"]  # Its result keeps the dtype of its input.


def losses(reduction):
    return (
        f"torch._C._nn.l1_loss(a, b, {reduction})",
        f"torch._C._nn.mse_loss(a, b, {reduction})",
        f"torch._C._nn.smooth_l1_loss(a, b, {reduction}, 0.7)",
        f"torch._C._nn.smooth_l1_loss(a, b, {reduction}, 0.0)",
        f"torch._C._nn.huber_loss(a, b, {reduction}, 0.7)",
        f"torch.binary_cross_entropy_with_logits(a, b, None, None, {reduction})",
    )


def targets(*sizes, dtype=torch.float32):
    return sample(*sizes, seed=1).sigmoid().to(dtype)


@compiled_sweep
@pytest.mark.parametrize("dtype", [*FLOAT_DTYPES, torch.int32, torch.bool], ids=str)
def test_dtypes(backend, dtype):
    call = (sample(3, 37, dtype=dtype), targets(3, 37, dtype=dtype))
    check_together(losses(NONE) + losses(MEAN) + losses(SUM), call)


@sweep
@pytest.mark.parametrize("other", [torch.bfloat16, torch.float64, torch.int64], ids=str)
def test_mixed_dtypes(backend, other):
    check_together(losses(MEAN), (sample(3, 7), targets(3, 7, dtype=other)), unfused=WIDER_TARGET)
    check_together(losses(MEAN), (sample(3, 7, dtype=other), targets(3, 7)), unfused=WIDER_TARGET)


@sweep
def test_special_values(backend):
    check_together(losses(NONE), operands(torch.float32, torch.float32))


@sweep
@pytest.mark.parametrize("sizes", [(3, 4, 5), (3, 1, 5), (3, 0, 5)], ids=str)
def test_layouts(backend, sizes):
    for logits, target in zip(layouts_of(sample(*sizes)), layouts_of(targets(*sizes)), strict=True):
        check_together(losses(NONE), (logits, targets(*sizes)))
        check_together(losses(NONE), (sample(*sizes), target))


@sweep
@pytest.mark.parametrize("sizes", [(), (0, 3)], ids=str)
def test_zero_dim_and_empty_inputs(backend, sizes):
    check_together(losses(NONE) + losses(MEAN) + losses(SUM), (sample(*sizes), targets(*sizes)))


@sweep
def test_target_is_broadcast(backend):
    check_together(losses(MEAN), (sample(3, 7), targets(7)))
    check_together(losses(MEAN), (sample(3, 7), targets(3)))


@sweep
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_weights(backend, dtype):
    sources = [
        f"torch.binary_cross_entropy_with_logits(a, b, {weights}, {reduction})"
        for weights in ("c, None", "None, c", "c, c * 2", "c.expand(2, 3, 7), None")
        for reduction in (NONE, MEAN)
    ]
    check_together(sources, (sample(3, 7, dtype=dtype), targets(3, 7, dtype=dtype), targets(7)))


@sweep
def test_bad_thresholds_raise(backend):
    check("torch._C._nn.smooth_l1_loss(a, a, 1, -1.0)", (sample(7),))
    check("torch._C._nn.huber_loss(a, a, 1, 0.0)", (sample(7),))


def losses_of_probabilities(reduction):
    return (
        f"torch._C._nn.binary_cross_entropy(a, b, None, {reduction})",
        f"torch._C._nn.binary_cross_entropy(a, b, b + 1, {reduction})",
        f"torch.kl_div(a, b, {reduction})",
        f"torch.kl_div(a, b, {reduction}, log_target=True)",
        f"torch.poisson_nll_loss(a, b * 4, True, True, 1e-8, {reduction})",
        f"torch.poisson_nll_loss(a, b * 4, False, False, 0.25, {reduction})",
    )


def probabilities(*sizes, dtype=torch.float32):
    """With exact zeros and ones."""
    return (sample(*sizes, seed=2) * 0.5 + 0.5).clamp(0, 1).to(dtype)


@compiled_sweep
@pytest.mark.parametrize("dtype", [*FLOAT_DTYPES, torch.int32], ids=str)
def test_dtypes_of_probabilities(backend, dtype):
    call = probabilities(3, 37, dtype=dtype), probabilities(37, 3, dtype=dtype).t()
    check_together(losses_of_probabilities(NONE) + losses_of_probabilities(MEAN), call)


@sweep
@pytest.mark.parametrize("sizes", [(3, 4, 5), (3, 1, 5), (3, 0, 5)], ids=str)
def test_layouts_of_probabilities(backend, sizes):
    for laid_out in layouts_of(probabilities(*sizes)):
        check_together(losses_of_probabilities(NONE), (laid_out, targets(*sizes)))
        check_together(losses_of_probabilities(NONE), (targets(*sizes), laid_out))


@pytest.mark.backends("interpreter", "native")
@pytest.mark.parametrize("improbable", [-0.1, 1.1, float("nan")])
def test_what_is_no_probability_raises(backend, improbable):
    good, bad = targets(19), targets(19).index_fill(0, torch.tensor(17), improbable)
    check(
        "torch._C._nn.binary_cross_entropy(a, b, None, 1)", (good, good), (bad, good), (good, bad)
    )
