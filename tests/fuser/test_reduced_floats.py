"""A GPU has instructions for pairs of 16-bit floats, which must round as eager does."""

import pytest
import torch

from harness import fresh, recording

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def arithmetic(a, b):
    return a + b, a - b, a * b, a / b


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_arithmetic_on_every_pair_of_values(dtype):
    values = torch.arange(2**16, device="cuda").to(torch.int16).view(dtype)
    fused = fresh(arithmetic)
    fused(values[:512, None], values)
    for rows in values[:, None].split(512):
        with recording() as activity:
            results = fused(rows, values)
        assert activity.kernel_launches == 1
        for actual, expected in zip(results, arithmetic(rows, values), strict=True):
            has_same_bits = actual.view(torch.int16) == expected.view(torch.int16)
            assert (has_same_bits | (actual.isnan() & expected.isnan())).all()
