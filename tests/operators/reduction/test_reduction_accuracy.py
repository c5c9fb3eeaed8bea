"""Reductions err, against float64, by at most twice as much as eager and a few ULP."""

import pytest
import torch
from pointwise_checks import applied
from reduction_checks import check_accuracy, compiled_sweep

from harness import FLOAT_DTYPES, check, environment, fresh, recording, sample

# The interpreter is too slow for long rows.
generated_code = pytest.mark.backends("native", "cuda")

ALONG_ROWS = (
    *applied("sum mean var_mean std logsumexp softmax log_softmax", "a, 1"),
    *applied("layer_norm rms_norm", "a, [a.size(1)]"),
    "torch.linalg.vector_norm(a, 2, [1])",
    "torch.cosine_similarity(a, a.flip(0))",
)
STANDARDISED = (
    "torch.var_mean(a, 1)",
    "torch.native_layer_norm(a, [a.size(1)], None, None, 1e-5)",
    "torch.group_norm(a.view(a.size(0), 4, -1), 2)",
    "torch.native_batch_norm(a.t(), None, None, None, None, True, 0.1, 1e-5)",
)


@compiled_sweep
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_ordinary_rows(backend, dtype):
    rows = sample(8, 300, dtype=dtype)
    check_accuracy((*ALONG_ROWS, "torch.prod(a / 16 + 1, 1)"), (rows * 2,))


@generated_code
@pytest.mark.parametrize("sizes", [(3, 100_003), (100_003, 3)], ids=str)
def test_long_rows(backend, sizes):
    rows = sample(*sizes) + 1
    check_accuracy(ALONG_ROWS, (rows if sizes[0] == 3 else rows.t(),))


@generated_code
def test_long_sums_of_one_value(backend):
    sources = (
        *applied("sum mean linalg.vector_norm", "a"),
        "a.view(-1, 32).sum(0)",
        "torch.dot(a, a)",
        "torch._C._nn.mse_loss(a, -a, 1)",
    )
    check_accuracy(sources, (torch.full((1 << 22,), 0.1),))


@compiled_sweep
@pytest.mark.parametrize("mean", [1e2, 1e4, 1e6])
def test_large_means(backend, mean):
    check_accuracy(STANDARDISED, (sample(8, 1000) + mean,))


@generated_code
def test_long_rows_that_drift(backend):
    check_accuracy(STANDARDISED, (sample(2, 200_000) + torch.linspace(1e3, 2e3, 200_000),))


@compiled_sweep
def test_large_logits(backend):
    sources = applied("softmax log_softmax logsumexp", "a, 1")
    check_accuracy(sources, (sample(8, 300) + 1e4,))
    check_accuracy(sources, (sample(8, 300) * 1e3,))


@compiled_sweep
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_constant_rows_are_exact(backend, dtype):
    def function(x):
        return torch.var_mean(x, 1), torch.layer_norm(x, [1001])

    values = torch.tensor([0.1, -1 / 3, 12345.678, 0.0], dtype=dtype, device=backend.device)
    rows = values[:, None].repeat(1, 1001)
    fused = fresh(function)
    with environment(FUSEWIRE_MIN_GROUP_SIZE=1):
        fused(rows)
        with recording() as activity:
            (variance, mean), standardised = fused(rows)
    assert activity.fused_calls
    assert not activity.refusals
    assert torch.equal(mean, values)
    assert not variance.any()
    assert not standardised.any()


@pytest.mark.backends("interpreter", "native")
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_deviations_have_the_range_of_eagers(backend, scale):
    check("a.std(1) / b", (sample(3, 37) * scale, scale))


@generated_code
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("length", [3, 771, 100_003])
def test_rows_whose_sum_overflows(backend, dtype, length):
    def function(x):
        return torch.var_mean(x, 1), torch.layer_norm(x, [x.size(1)])

    largest = torch.finfo(dtype).max
    values = [-largest, largest, largest / 3, largest**0.75]
    values = torch.tensor(values, dtype=dtype, device=backend.device)
    fused = fresh(function)
    with environment(FUSEWIRE_MIN_GROUP_SIZE=1):
        fused(values[:, None].repeat(1, length))
        for rows in (values[:, None].repeat(1, length), values.repeat(length, 1).t()):
            with recording() as activity:
                (variance, mean), standardised = fused(rows)
            assert activity.kernel_launches
            assert torch.equal(mean, values)
            assert not variance.any()
            assert not standardised.any()


@generated_code
@pytest.mark.parametrize("length", [771, 100_003])
def test_the_spread_about_a_huge_mean(backend, length):
    rows = (sample(4, length) * 1e-4 + torch.tensor([[1.0], [-1], [0.5], [2]])) * 2.0**64
    check_accuracy(STANDARDISED[:2], (rows,))


@generated_code
def test_the_mean_of_a_half_masked_row_is_finite(backend):
    rows = sample(2, 768, dtype=torch.float64)
    rows[:, 384:] = torch.finfo(torch.float64).min
    check("torch.var_mean(a, 1)[1]", (rows,), reference=lambda a: (a / 768).sum(1))
