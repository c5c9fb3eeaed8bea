"""Costly functions run in full vectors on the CPU, and once for each element."""

import pytest

from harness import LAYOUTS, check, sample

pytestmark = [
    pytest.mark.backends("avx2", "avx512"),
    pytest.mark.front_ends("torchscript"),
    pytest.mark.usefixtures("backend"),
]


@pytest.mark.parametrize("layout", ["contiguous", "padded_rows"])
def test_short_rows(layout):
    calls = [(LAYOUTS[layout](sample(rows, 11, 3)),) for rows in (7, 20)]
    check("((a - a.mean(-1, True)).abs() + 1) ** 0.3", *calls)


def test_a_product_with_short_rows_leaves_them_to_another_kernel():
    call = sample(2000, 8), sample(2, 8, seed=1)
    cheap, costly = (
        check(f"(F.linear(a, b).abs() + 1) {tail}", call).calls[0].kernel_launches
        for tail in ("* 0.3", "** 0.3")
    )
    assert costly == cheap + 1


def test_terms_that_all_rows_share_are_stored():
    report = check("(a.exp()[:, None] * b[None]).sum(-1)", (sample(20, 64), sample(30, 64, seed=1)))
    assert report.calls[0].kernel_launches == 2
