"""Kernels whose tensors exceed the caches prefetch, and store past the caches."""

import pytest

from harness import check, sample

pytestmark = [
    pytest.mark.backends("avx2", "avx512"),
    pytest.mark.front_ends("torchscript"),
    pytest.mark.usefixtures("backend"),
]


@pytest.mark.parametrize(
    "source", ["a[:, 1:] * 2 + a[:, :-1]", "(a.t() * 2).contiguous()", "a - a.amax(-1, True)"]
)
def test_rows_of_any_alignment_and_then_a_small_call(source):
    large = sample(4100).expand(1500, -1) + sample(1500, 1)
    check(source, (large,), (large[:-3],), (large[:5],), exact=True)
