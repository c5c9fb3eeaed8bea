"""The remainder of floats is exact, also where a rounded quotient would be wrong."""

import numpy as np
import pytest
import torch

from harness import fresh, recording

pytestmark = pytest.mark.backends("avx512", "avx2", "sse2")


def negated_remainder(a, b):
    return -torch.fmod(a, b)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("scale", [1e-42, 1.0, 1e18])
def test_dividends_beside_multiples_of_the_divisor(backend, dtype, scale):
    generator = torch.Generator().manual_seed(0)
    count = 60_001
    b = torch.randn(count, generator=generator, dtype=dtype) * scale
    # Ascending, so that most vectors have no huge quotient.
    multiples = torch.logspace(-2, 58, count, base=2, dtype=dtype).round() * b
    up = torch.full_like(b, torch.inf)
    a = torch.stack([multiples, -multiples, multiples.nextafter(up), multiples.nextafter(-up)])
    b[100], b[200], a[:, 300], a[:, 400] = 0, torch.inf, torch.inf, torch.nan

    function = fresh(negated_remainder)
    with recording() as activity:
        function(a, b)
        actual = function(a, b)
    assert activity.kernel_launches > 0
    with np.errstate(invalid="ignore"):
        expected = -torch.from_numpy(np.fmod(a.numpy(), b.numpy()))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(actual.nan_to_num(0).signbit(), expected.nan_to_num(0).signbit())
