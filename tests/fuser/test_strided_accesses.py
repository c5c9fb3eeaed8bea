"""Accesses that are near each other but not dense, at widths that vectors do and do not divide."""

import pytest
import torch

from harness import check, sample

SOURCES = [
    "a[..., ::2] * 2 + a[..., ::2].flip(-1)",
    "a[..., 1::3].neg() + 1",
    "a[..., 3::4].abs() + 1",
    "a[..., 2:] - a[..., 1:-1] + a[..., :-2]",
    "F.max_pool2d(a + 1, [3, 3], [2, 2], [1, 1])",
    "F.max_pool2d(a.neg(), [2, 3], [1, 3], [0, 1], ceil_mode=True)",
    "F.pad(a, [3, 5, 1, 0], mode='replicate') * 2",
    "F.pad(a, [4, 4, 0, 1], mode='reflect') * 2",
    "F.interpolate(a, scale_factor=2.0) + 1",
    "F.interpolate(a, scale_factor=4.0) + 1",
    "torch.cat([-a[..., 8:], a[..., :8]], -1) * a",
]


@pytest.mark.backends("native", "simulated_gpu", "cuda")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("source", SOURCES)
def test_static_then_symbolic_widths(source, dtype, backend):
    shapes = [(2, 3, 4, 96), (2, 3, 4, 48), (3, 2, 5, 96), (2, 2, 3, 47), (2, 2, 3, 50)]
    check(source, *((sample(*shape, dtype=dtype),) for shape in shapes), exact=True)


@pytest.mark.backends("native")
def test_a_transpose_in_large_tiles(backend):
    shapes = [(1030, 1027), (1100, 1001), (17, 20)]
    calls = [(sample(*shape), sample(*shape[::-1], dtype=torch.bfloat16)) for shape in shapes]
    check("a + b.t()", *calls, exact=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float64], ids=str)
def test_a_transpose_of_every_other_column(backend, dtype):
    shapes = [(130, 67), (16, 200), (9, 8)]
    calls = [(sample(m, n), sample(n, 2 * m - 1, dtype=dtype)[:, ::2]) for m, n in shapes]
    check("a + b.t()", *calls, exact=True)


@pytest.mark.backends("simulated_gpu_nvrtc", "cuda")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_vectors_run_on_across_rows_of_an_odd_length(backend, dtype):
    calls = [
        (sample(rows, 5, 21, dtype=dtype), sample(rows, 5, 1, seed=1, dtype=dtype))
        for rows in (7, 3, 1)
    ]
    check("(a * b).relu() + a", *calls, exact=True)


@pytest.mark.backends("avx512")
@pytest.mark.parametrize("rows", [5, 6, 8, 70])
def test_a_few_pairs_of_bytes(backend, rows):
    check("torch.minimum(a[:, 0], a[:, 1])", (sample(rows, 2, dtype=torch.int8),))
