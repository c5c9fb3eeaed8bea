"""The gradients of activations, softmaxes and elementwise losses."""

import math

import pytest
import torch
from gradient_checks import aten, check_raises
from pointwise_checks import WHOLE_VECTORS, check_together, operands
from reduction_checks import check_accuracy, compiled_sweep, special_rows, sweep

from harness import FLOAT_DTYPES, LAYOUTS, sample

PIECEWISE = aten(
    "threshold_backward(a, b, 0)",
    "threshold_backward(a, b, 0.3)",
    "hardtanh_backward(a, b, -1, 2.5)",
    "leaky_relu_backward(a, b, 0.1, False)",
    "leaky_relu_backward(a, b, 0.1, True)",
)
SMOOTH = aten(
    "sigmoid_backward(a, b)",
    "tanh_backward(a, b)",
    "gelu_backward(a, b)",
    "gelu_backward(a, b, approximate='tanh')",
    "silu_backward(a, b)",
    "hardsigmoid_backward(a, b)",
    "hardswish_backward(a, b)",
    "elu_backward(a, 1.5, 2, 0.5, False, b)",
    "elu_backward(a, 1, 1, 1, True, b)",
    "softplus_backward(a, b, 2, 5)",
    "mse_loss_backward(a, b, b.flip(0), 0)",
    "mse_loss_backward(a.flatten()[-1], b, a, 1)",
    "mish_backward(a, b)",
    "log_sigmoid_forward(b)",
    "log_sigmoid_backward(a, b, torch.ops.aten.log_sigmoid_forward(b)[1])",
    "_prelu_kernel(b, a)",
    "_prelu_kernel_backward(a, b, a.flatten()[0])",
    "huber_loss_backward(a, b, b.flip(0), 0, 0.5)",
    "huber_loss_backward(a.flatten()[-1], b, a, 1, 2.0)",
)
IN_FULL_PRECISION = aten(
    "glu_backward(a[..., 1::2], b, -1)",
    "logit_backward(a, b)",
    "logit_backward(a, b, 0.2)",
    "smooth_l1_loss_backward(a, b, b.flip(0), 0, 0.75)",
    "smooth_l1_loss_backward(a.flatten()[-1], b, a, 1, 1.0)",
    "binary_cross_entropy_backward(a, b.sigmoid(), a.sigmoid(), None, 0)",
    "binary_cross_entropy_backward(a.flatten()[-1], b.sigmoid(), a.sigmoid(), b[0], 1)",
)


def softmax_gradients(dim):
    return aten(
        f"_softmax_backward_data(a, b, {dim}, a.dtype)",
        f"_log_softmax_backward_data(a, c, {dim}, a.dtype)",
    )


def with_softmaxes(scores, dim):
    gradient = sample(*scores.shape, dtype=scores.dtype, seed=1)
    return gradient, scores.softmax(dim), scores.log_softmax(dim)


def test_on_every_backend(backend):
    check_together(PIECEWISE + SMOOTH, (sample(3, 37), sample(3, 37, seed=1) * 3))
    check_together(softmax_gradients(-1), with_softmaxes(sample(3, 37), -1))


@sweep
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_edge_values(backend, dtype):
    check_together(PIECEWISE, operands(dtype, dtype), exact=True)
    inputs = sample(2 * WHOLE_VECTORS, dtype=dtype) * 3
    inputs[:9] = torch.tensor([math.nan, math.inf, -math.inf, 0, -0.0, 3, -3, 100, -100])
    gradient = sample(len(inputs), dtype=dtype, seed=1)
    gradient[-3:] = torch.tensor([math.nan, math.inf, 0])
    check_together(SMOOTH, (gradient, inputs), signed_zeros=False)


@sweep
@pytest.mark.parametrize(
    "dtypes", [(torch.int32, torch.int32), (torch.float32, torch.float64)], ids=str
)
def test_other_dtypes(backend, dtypes):
    call = (sample(37, dtype=dtypes[0]), sample(37, dtype=dtypes[1], seed=1))
    check_together(PIECEWISE[:1] + SMOOTH[:2], call)


@sweep
@pytest.mark.parametrize("layout", ["reversed_strides", "expanded"])
def test_strides(backend, layout):
    a, b = sample(3, 4, 5), sample(3, 4, 5, seed=1)
    check_together(PIECEWISE + SMOOTH, (LAYOUTS[layout](a), b), (a, LAYOUTS[layout](b)))


@pytest.mark.parametrize("layout", ["reversed_strides", "expanded"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@sweep
def test_gradients_in_full_precision(backend, dtype, layout):
    a, b = sample(3, 4, 6, dtype=dtype), sample(3, 4, 6, dtype=dtype, seed=1)
    calls = (a, b), (LAYOUTS[layout](a), b), (a, LAYOUTS[layout](b))
    check_together(IN_FULL_PRECISION, *calls, signed_zeros=False)


@sweep
def test_edge_values_in_full_precision(backend):
    inputs = sample(2 * WHOLE_VECTORS)
    inputs[:9] = torch.tensor([math.nan, math.inf, -math.inf, 0, -0.0, 1, 0.2, 100, -100])
    check_together(IN_FULL_PRECISION, (sample(len(inputs), seed=1), inputs), signed_zeros=False)


@compiled_sweep
@pytest.mark.parametrize("dtype", FLOAT_DTYPES[:3], ids=str)
def test_softmax_accuracy(backend, dtype):
    for dim in (0, -1):
        check_accuracy(softmax_gradients(dim), with_softmaxes(sample(9, 300, dtype=dtype) * 4, dim))


@sweep
def test_softmax_shapes_and_special_values(backend):
    for scores in (sample(), sample(0, 3), sample(3, 1), sample(2, 3, 4), special_rows()):
        call = with_softmaxes(scores.double(), -1)
        check_together(
            softmax_gradients(-1), call, signed_zeros=False, must_fuse=scores.numel() > 0
        )
    call = with_softmaxes(sample(3, 4, 5), 1)
    check_together(softmax_gradients(1), tuple(map(LAYOUTS["reversed_strides"], call)))


@sweep
def test_safe_softmax_gives_zeros_for_a_masked_row(backend):
    sources = aten("_safe_softmax(a, -1)", "_safe_softmax(a.t(), 0, torch.float64)")
    check_together(sources, (special_rows(),))


@pytest.mark.backends("interpreter")
@pytest.mark.parametrize(
    "source",
    aten(
        "gelu_backward(a, a, approximate='fast')",
        "leaky_relu_backward(a, a, -0.1, True)",
        "elu_backward(a, -1, 1, 1, True, a)",
        "sigmoid_backward(a, b)",
        "_softmax_backward_data(a, a, 2, torch.float32)",
    ),
)
def test_bad_arguments_raise(backend, source):
    check_raises(source, sample(3, 4), sample(5))
