"""Casts to and from float8, which have eager's bits."""

import pytest
import torch

from harness import backends, edge_values, recording
from harness.scripting import prepare

pytestmark = [
    pytest.mark.backends("native", "cuda"),
    pytest.mark.usefixtures("backend"),
    pytest.mark.front_ends("torchscript"),
    pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str),
]


def in_one_kernel(source, *arguments):
    _, function = prepare(source, arguments)
    function(*arguments)
    with recording() as activity:
        result = function(*arguments)
    assert (activity.kernel_launches, activity.refusals) == (1, {})
    return result


def all_values(dtype):
    return torch.arange(256, dtype=torch.uint8, device=backends.current().device).view(dtype)


def test_rounding(dtype):
    levels = all_values(dtype).float()
    ties = (levels[1:] + levels[:-1]) / 2
    beyond = levels[levels.isfinite()].max() * torch.linspace(1, 1.2, 57, device=levels.device)
    x = torch.cat([levels, ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2), beyond])
    x = torch.cat([x, edge_values(torch.float32).to(x.device)])
    result = in_one_kernel("a.clone().to(b.dtype)", x, all_values(dtype))
    assert result.dtype == dtype
    assert torch.equal(result.view(torch.uint8), x.to(dtype).view(torch.uint8))


def test_widening(dtype):
    weights = all_values(dtype).view(16, 16)
    result = in_one_kernel("a.t().to(torch.bfloat16) * 2", weights)
    expected = weights.t().bfloat16() * 2
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True, check_stride=True)
