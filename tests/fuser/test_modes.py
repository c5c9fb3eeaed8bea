"""PyTorch's modes change a fused function's results as they change eager's."""

import contextlib

import torch

from harness import check, fresh, recording, sample, stock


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
        check("torch.mm(a, b).relu() * 2 + c", arguments, unfused=["aten::mm"])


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
