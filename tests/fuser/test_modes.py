"""PyTorch's modes change a fused function's results as they change eager's."""

import contextlib

import pytest
import torch

from harness import (
    ALL_DTYPES,
    Steps,
    check,
    deterministic_algorithms,
    fresh,
    recording,
    sample,
    stock,
)
from harness.scripting import prepare


@contextlib.contextmanager
def default_dtype(dtype):
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def test_inference_mode(backend):
    with torch.inference_mode():
        check("(a * b).relu_() + 1", (sample(3, 37), sample(37)), exact=True)


def test_only_inference_mode_makes_inference_tensors():
    def function(x):
        return x * 2 + 1

    fused, x = fresh(function), sample(37)
    fused(x)
    for mode in (False, True, False):
        with torch.inference_mode(mode), recording() as activity:
            assert fused(x).is_inference() == mode
        assert activity.fused_calls == 1


def test_the_default_dtype_is_read_on_every_call(backend):
    def function(x):
        return x / 3 + torch.full([37], 0.1, device=x.device)

    fused, x = fresh(function), sample(37, dtype=torch.int32).to(backend.device)
    fused(x)
    for dtype in (torch.float32, torch.float64, torch.float32):
        with default_dtype(dtype), recording() as activity:
            torch.testing.assert_close(fused(x), function(x))
        assert activity.fused_calls == 1


def test_operators_after_an_autocast_product(backend):
    with torch.autocast(backend.device, dtype=torch.bfloat16):
        arguments = (sample(5, 8), sample(8, 37), sample(37))
        check("torch.mm(a, b).relu() * 2 + c", arguments, unfused=["aten::mm"], steps=Steps.EITHER)


def test_autocast_comes_and_goes(backend):
    def function(x, slope):
        # Autocast runs prelu in low precision, and on CUDA exp in float32.
        return torch.exp(torch.prelu(x * 2, slope) - 3)

    x, slope = sample(3, 37).to(backend.device), torch.tensor([0.25], device=backend.device)
    fused = fresh(function)
    for on in (False, False, True, True, True, False):
        with torch.autocast(backend.device, dtype=torch.bfloat16, enabled=on):
            with recording() as activity:
                actual = fused(x, slope)
            # TorchScript has its own rules for autocast, which differ from eager's.
            torch.testing.assert_close(actual, stock(function)(x, slope))
    assert activity.fused_calls == 1


@pytest.mark.backends("native")
@pytest.mark.parametrize("source", ["torch.cat([a, -a])", "a.index_copy(0, b, -a)"])
def test_autocast_raises_where_it_would_promote_the_other_reduced_float(backend, source):
    call = sample(3, dtype=torch.float16), torch.tensor([2, 0, 1])
    with torch.autocast("cpu"):
        assert check(source, call).calls[0].refusals


@pytest.mark.backends("native")
def test_autocast_widens_what_a_composite_operator_calls(backend):
    source = "-torch.fake_quantize_per_tensor_affine(-a, 0.1, 0, 0, 255)"
    with torch.autocast("cpu"):
        call = (sample(37, dtype=torch.bfloat16),)
        check(source, call, unfused=["aten::fake_quantize_per_tensor_affine"])


@pytest.mark.backends("native", "cuda")
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_deterministic_algorithms_fill_empty_tensors(backend, dtype):
    made = "torch.empty_like(a), a.new_empty([3]), torch.empty([5], dtype=a.dtype, device=a.device)"
    with deterministic_algorithms():
        check(f"{made}, a + a", (sample(37, dtype=dtype),), exact=True)


@pytest.mark.backends("native")
@pytest.mark.parametrize(
    ("dtype", "tiny"), [(torch.float32, 1e-40), (torch.bfloat16, 1e-39), (torch.float64, 1e-310)]
)
def test_flushing_subnormals_leaves_no_trace_in_a_plan(backend, dtype, tiny):
    source = f"a.clamp(min={tiny}).log(), a + {tiny}, torch.full_like(a, {tiny}) * 1e30"
    x = torch.zeros(37, dtype=dtype)
    eager, fused = prepare(source, (x,))
    fused(x)
    torch.set_flush_denormal(True)
    try:
        fused(x)
    finally:
        torch.set_flush_denormal(False)
    with recording() as activity:
        torch.testing.assert_close(fused(x), eager(x), rtol=1e-6, atol=0)
    assert (activity.fused_calls, activity.plans) == (1, 0)
