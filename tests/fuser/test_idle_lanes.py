"""Costly functions run in full vectors on the CPU, and once for each element."""

import pytest
import torch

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


def test_short_rows_within_short_rows():
    check("((a * b[:, None]).abs() + 1) ** 0.3", (sample(30, 7, 2), sample(7, seed=1)))


def test_windows_are_stored_for_a_reader_of_another_layout():
    source = "F.max_pool2d(a, 3, 1, 1).index_select(0, b)"
    images, order = sample(3, 32, 6, 7), torch.tensor([2, 0, 1])
    same, across = (
        check(source, (images.contiguous(memory_format=layout), order)).calls[0].kernel_launches
        for layout in (torch.contiguous_format, torch.channels_last)
    )
    assert across == same + 1


def test_a_costly_scan_of_short_rows():
    check("F.softplus(a.cumsum(-1))", *[(sample(rows, 7),) for rows in (100, 37)])


@pytest.mark.parametrize(
    "source",
    [
        "a[b] @ c",
        "(a[b][:, :, None] * c).amax(1)",
        "y = a[b][:, :, None] + c\nreturn y - y.amax(1, True)",
    ],
)
def test_all_lanes_share_a_gathered_row(source):
    calls = [
        (sample(m, k).mul(9).long(), torch.randperm(m), sample(k, n).mul(9).long())
        for m, k, n in [(5, 40, 70), (9, 700, 33)]
    ]
    check(source, *calls)


def test_a_running_count():
    check("(a > 0).cumsum(1)", *[(sample(30, length),) for length in (200, 64, 7)])


def test_a_scan_of_repeated_rows():
    calls = [(sample(n, 2, 7, 103)[..., :100].round(),) for n in (6, 11)]
    check("a.repeat_interleave(2, 0).cumsum(2)", *calls)


@pytest.mark.parametrize("width", [9, 10, 17])
def test_a_costly_function_of_rows_with_a_sparse_tail(width):
    calls = [(sample(n, width), torch.randperm(n), sample(n, width).double()) for n in (70, 9)]
    check("torch.atan2(a[b].double(), c)", *calls)


def test_costly_terms_of_a_few_gathered_columns():
    calls = [(sample(n, 2), torch.randperm(n)) for n in (5000, 90)]
    check("(a[b].abs() ** 0.3 * 4).round().sum(0)", *calls)


def test_a_scan_leaves_a_large_transposition_to_another_kernel():
    images = sample(16, 32, 64, 32).round().contiguous(memory_format=torch.channels_last)
    assert check("(a * 2).cumsum(0)", (images,)).calls[0].kernel_launches == 2


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_padding_that_transposes(mode):
    calls = [
        (sample(2, 24, rows, 41).contiguous(memory_format=torch.channels_last),) for rows in (20, 9)
    ]
    check(f"F.pad(a, [2, 1, 1, 2], '{mode}').contiguous() + 1", *calls, exact=True)
