"""Running sums, products and extremes."""

import pytest
import torch
from reduction_checks import (
    check_accuracy,
    compiled_sweep,
    layouts_of,
    small_numbers,
    special_rows,
    sweep,
)
from view_checks import check_exactly

from harness import ALL_DTYPES, FLOAT_DTYPES, check, sample

pytestmark = pytest.mark.usefixtures("backend")

EXACT = ("a.cumsum({0})", "a.sign().cumprod({0})", "a.cummax({0})", "a.cummin({0})")


def all_exact(dim):
    return ", ".join(source.format(dim) for source in EXACT)


@compiled_sweep
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
@pytest.mark.parametrize("dim", [0, 1])
def test_every_dtype(dim, dtype):
    check_exactly(all_exact(dim), (small_numbers(19, 21, dtype=dtype),))


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_static_then_symbolic_sizes(dim):
    shapes = [(3, 5, 70), (4, 33, 7), (2, 2, 300), (37, 3, 2), (2, 1, 2)]
    check_exactly(all_exact(dim), *[(small_numbers(*shape),) for shape in shapes])


@sweep
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_layouts(dim):
    for tensor in layouts_of(small_numbers(4, 9, 10)):
        check_exactly(all_exact(dim), (tensor,))


@sweep
@pytest.mark.parametrize("shape", [(), (1,), (3, 1), (0, 3), (3, 0)])
def test_few_elements(shape, backend):
    source = f"{all_exact(-1)}, a.logcumsumexp(-1)"
    # CUDA's kernels differ among themselves in whether a sum starts from +0.
    check_exactly(source, (-torch.zeros(shape),), signed_zeros=backend.device == "cpu")


@compiled_sweep
@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"])
def test_nan_and_infinity(name):
    rows = special_rows()
    check(f"a.{name}(1), b.{name}(0), a[20].{name}(0)", (rows, rows.t().contiguous()))


@compiled_sweep
@pytest.mark.parametrize("shape", [(5,), (300,), (5, 5000)], ids=str)
def test_the_later_of_two_zeros_is_the_extreme(shape):
    check_exactly("a.cummax(0), a.cummin(0)", (sample(*shape) * 0,))


@sweep
@pytest.mark.parametrize(
    "source",
    [
        "a.cumsum(0, dtype=torch.int8)",
        "a.cumsum(0, dtype=torch.float64)",
        "a.long().cumprod(0, dtype=torch.float32)",
        "a.cumsum_(1)",
        "a.long().cumsum_(1)",
        "a.cumsum_(1, dtype=torch.float64)",
        "a.cumsum(0, dtype=torch.bool)",
        "a.long().logcumsumexp(0)",
        "a.cumsum(2)",
    ],
)
def test_arguments(source):
    check_exactly(source, (small_numbers(5, 6),))


@sweep
def test_a_narrow_integer_sum_in_place(backend):
    unfused = ["aten::cumsum_"] if backend.device == "cuda" else []
    check_exactly("a.int().cumsum_(1)", (small_numbers(5, 6),), unfused=unfused)


@pytest.mark.backends("interpreter", "native")
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_the_cpu_gives_eagers_bits(dtype):
    check_exactly("a.cumsum(0), a.cumsum(1), a.cumprod(1)", (sample(40, 301, dtype=dtype),))


@pytest.mark.backends("native", "cuda")
@pytest.mark.parametrize("shape", [(3, 2000), (2000, 3), (1100, 3000), (5000, 40)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_accuracy(shape, dtype):
    dims = [dim for dim in (0, 1) if shape[dim] <= 2048 or shape[1 - dim] >= 1024]
    sources = [f"a.{name}({dim})" for name in ("cumsum", "logcumsumexp") for dim in dims]
    check_accuracy(sources, (sample(*shape, dtype=dtype) + 1,))


@pytest.mark.parametrize(
    ("source", "kernels"),
    [
        ("(a * b).cumsum(1) * 2 + a", 1),
        ("(a + 1).cumsum(0).abs().cumsum(0) - b", 1),
        ("y = (a != 0).cumsum(1)\nreturn y, y * (a != 0) + 1", 1),
        ("a.cumsum(1) + a.sign().cumprod(1) + a.cummax(1)[1]", 1),
        ("a.cumsum(1).t() * 2", 1),
        ("a.cumsum(1)[1:] + a[:-1]", 1),
        ("a.flip(1).cumsum(1).flip(1)", 2),
        ("a.cumsum(1).cumsum(0)", 2),
        ("a.cumsum(1).sum(1)", 2),
        ("(a - a.amax(1, keepdim=True)).cumsum(1)", 2),
        ("a.cumsum(1)[:, -1:] + a", 2),
        ("a.cumsum(1)[:, :, None] * b", 2),
        ("torch.cat([a, a * 2]).cumsum(1)", 2),
        ("torch.cat([a, a * 2], 1).cumsum(1)", 2),
        ("torch.cat([a.cumsum(1), a], 1)", 2),
        ("y = a[:, 0] * 2\nreturn y, a.cumsum(1) + y[:, None]", 2),
    ],
)
def test_among_other_operators(source, kernels):
    calls = [(small_numbers(*shape), small_numbers(shape[1])) for shape in [(9, 40), (14, 77)]]
    report = check_exactly(source, *calls, signed_zeros=False)
    assert max(call.kernel_launches for call in report.calls) <= kernels
