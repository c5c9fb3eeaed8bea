"""Operands of different dtypes, 0-dim tensors and numbers promote as they do in eager."""

import pytest
import torch
from pointwise_checks import WHOLE_VECTORS, check_together

from harness import ALL_DTYPES, FLOAT_DTYPES, check, sample

pytestmark = pytest.mark.backends("interpreter", "cuda")

EXACT = (
    "a + b",
    "a * b",
    "b * a",
    "a / b",
    "a < b",
    "torch.maximum(a, b)",
    "torch.logical_xor(a, b)",
    "torch.where(a > 0, a, b)",
)
# Eager raises for some pairs.
PICKY = (
    "a - b",
    "a ^ b",
    "torch.heaviside(a, b)",
    "torch.lerp(a, a, b)",
    "torch.addcdiv(b, a, a)",
    "a.masked_fill(a > 0, b)",
)


def vector(dtype, seed=0):
    return sample(WHOLE_VECTORS, dtype=dtype, seed=seed)


@pytest.mark.parametrize("first", ALL_DTYPES, ids=str)
def test_pairs_of_tensors(backend, first):
    for second in ALL_DTYPES:
        check_together(EXACT, (vector(first), vector(second, 1)), exact=True)


@pytest.mark.parametrize("first", ALL_DTYPES, ids=str)
def test_zero_dim_operand(backend, first):
    for second in ALL_DTYPES:
        check_together(EXACT, (vector(first), vector(second, 1)[0]), exact=True)


@pytest.mark.parametrize("first", [torch.bool, torch.int32, torch.float32], ids=str)
@pytest.mark.parametrize("second", [torch.bool, torch.uint8, torch.float64], ids=str)
def test_operators_that_reject_some_pairs(backend, first, second):
    other = vector(second, 1)
    check_together(PICKY, (vector(first), other))
    if backend.device == "cpu":  # A GPU kernel cannot test that masked_fill's value fits.
        check_together(PICKY, (vector(first), other[0]))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_scalar_tensor_on_the_cpu(backend, dtype):
    sources = [
        template.format("torch.tensor(b)")
        for template in (
            "a + {}",
            "{} - a",
            "a * {}",
            "{} * a",
            "a / {}",
            "{} / a",
            "a > {}",
            "torch.floor_divide(a, {})",
            "torch.where(a > 0, a, {})",
            "a.masked_fill(a > 0, {})",
        )
    ]
    check_together(sources, (vector(dtype), 0.3), (vector(dtype), 1.7), exact=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_one_element_divisor_keeps_its_precision(backend, dtype):
    sources = ("a * b", "a / b", "torch.div(a, b, rounding_mode='trunc')")
    for divisor in (torch.tensor([2049]), torch.tensor([0.1], dtype=dtype).expand(WHOLE_VECTORS)):
        check_together(sources, (vector(dtype) * 100, divisor), exact=True)


def test_traced_numbers_promote_as_numbers(backend):
    def function(x):
        return x * 0.3, x + 2, x / 7, 1.5 - x

    for dtype in (torch.int8, torch.bfloat16):
        traced = torch.jit.trace(function, vector(dtype).to(backend.device), check_trace=False)
        check(traced, (vector(dtype),), reference=function, exact=True)


def test_default_dtype(backend):
    sources = ("a / 2", "a + 0.5", "torch.sin(a)", "a.clamp(0.5)", "torch.where(a > 0, 1.5, 2)")
    torch.set_default_dtype(torch.float64)
    try:
        check_together(sources, (vector(torch.int32),))
    finally:
        torch.set_default_dtype(torch.float32)
