"""Sorting, the largest few, and binary search."""

import math

import pytest
import torch
from reduction_checks import compiled_sweep, layouts_of, small_numbers, sweep
from view_checks import check_exactly

from harness import ALL_DTYPES, check, edge_values, sample

pytestmark = pytest.mark.usefixtures("backend")

BOTH_WAYS = "a.sort(dim={0}, stable=True), a.sort(dim={0}, stable=True, descending=True)"


@compiled_sweep
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_every_dtype_with_ties(dtype):
    values = edge_values(dtype).repeat(2)
    check_exactly(BOTH_WAYS.format(1), (torch.stack([values, values.flip(0)]),))


@pytest.mark.parametrize("dim", [0, -1])
def test_static_then_symbolic_sizes(dim):
    shapes = [(3, 8), (5, 33), (70, 2), (2, 100), (1, 5)]
    check_exactly(BOTH_WAYS.format(dim), *[(small_numbers(*shape),) for shape in shapes])


@pytest.mark.backends("native", "cuda")
@pytest.mark.parametrize("length", [3, 4, 7, 16, 31, 64])
def test_many_rows(length):
    check_exactly("a.sort(stable=True), a.topk(3)", (sample(1001, length),))


@pytest.mark.backends("avx512", "avx2")
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float64], ids=str)
def test_lines_shorter_than_a_vector(dtype):
    for length in (2, 5, 15):
        check_exactly(BOTH_WAYS.format(1), (sample(33, length, dtype=dtype),))


@sweep
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_layouts(dim):
    for tensor in layouts_of(sample(4, 9, 5)):
        check_exactly(
            f"a.sort(dim={dim}, stable=True), a.argsort(dim={dim}, stable=True)", (tensor,)
        )
    for tensor in layouts_of(sample(4, 9, 5))[:3]:
        check_exactly(f"a.topk(2, {dim}), a.topk(4, {dim}, largest=False), a.msort()", (tensor,))


@pytest.mark.backends("interpreter", "native")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32], ids=str)
@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_few_greatest_across_the_layout_of_any_length(dtype, count):
    shapes = [(2, 5, 19), (3, 70, 8), (1, 700, 33)]
    orders = [torch.randperm(math.prod(shape)).view(shape) for shape in shapes]
    source = f"a.topk({count}, 1), (a * 2).topk({count}, 1, largest=False)"
    check_exactly(source, *[((order - 100).to(dtype),) for order in orders])


@pytest.mark.backends("interpreter", "native")
@pytest.mark.parametrize(
    "line",
    [
        [3, 7, 7, 1, 0],
        [7, 3, 3, 1, 0],
        [0.0, -0.0, -1, -2, -3],
        [1, math.nan, math.inf, 2, 3],
        [1, math.nan, math.nan, 2, 3],
        [5, *[-math.inf] * 4],
        [5, *[-(2**31)] * 4],
        [-(2**31)] * 5,
    ],
    ids=str,
)
def test_a_selection_across_the_layout_ties_as_eager_does(line):
    dtype = torch.int32 if all(isinstance(each, int) for each in line) else torch.float32
    usual = torch.arange(45, dtype=dtype).view(5, 9)
    tied = usual.clone()
    tied[:, 4] = torch.tensor(line)
    check_exactly("a.topk(2, 0), a + 1", (usual,))
    check_exactly("a.topk(2, 0), a + 1", (usual,), (tied,), must_fuse=False)


@compiled_sweep
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
@pytest.mark.parametrize("length", [2, 3, 4])
def test_very_short_lines_of_every_dtype(dtype, length):
    values = edge_values(dtype)
    lines = values[
        torch.randint(len(values), (150, length), generator=torch.Generator().manual_seed(0))
    ]
    check_exactly(BOTH_WAYS.format(1), (lines,))
    check_exactly(BOTH_WAYS.format(0), (lines.t(),))


@sweep
@pytest.mark.parametrize("shape", [(), (1,), (3, 1), (0, 3), (3, 0)])
def test_few_elements(shape):
    check_exactly("a.sort(), a + 1", (sample(*shape),))
    check_exactly("a.topk(1), a + 1", (sample(*shape),))


@sweep
def test_long_lines_are_left_to_aten():
    report = check("(a * 2).sort()[0] + 1", (sample(2, 3000),), unfused=["aten::sort"])
    assert "long lines" in report.unfused["aten::sort"]


@pytest.mark.backends("interpreter", "native")
@pytest.mark.parametrize(("name", "arguments"), [("topk", "9"), ("sort", ""), ("argsort", "")])
def test_after_several_ties_an_unstable_order_is_left_to_aten(name, arguments):
    calls = [(make(6, 40),) for make in (sample, *[small_numbers] * 4, sample)]
    report = check(f"(a * 2).{name}({arguments})", *calls, exact=True, unfused=[f"aten::{name}"])
    assert [call.fallback_calls for call in report.calls] == [0, 1, 1, 1, 0, 0]
    assert f"aten::{name}" in report.calls[4].refusals


@pytest.mark.backends("interpreter", "native")
def test_very_short_lines_tie_as_in_eager():
    check_exactly("a.sort(), a.argsort(0, descending=True)", (small_numbers(16, 16),))


@pytest.mark.parametrize(
    ("source", "kernels"),
    [
        ("(a * 2).sort()[0] + a", 1),
        ("values, order = (a + 1).sort(descending=True)\nreturn values * order", 1),
        ("a.argsort().argsort(stable=True) + 1", 1),
        ("a.gather(1, (-a).argsort())", 1),
        ("a.sort(0)[0].sort(1)[0]", 2),
        ("a.sort()[0].cumsum(1)", 2),
        (
            "top, experts = a.softmax(1).topk(2)\nreturn top / top.sum(1, True), experts",
            5,
        ),
    ],
)
def test_among_other_operators(source, kernels):
    report = check(source, (sample(9, 16),), (sample(14, 11),))
    assert max(call.kernel_launches for call in report.calls) <= kernels


SEARCHES = "torch.searchsorted(a, b), torch.searchsorted(a, b, side='right', out_int32=True)"


@compiled_sweep
@pytest.mark.parametrize("dtype", ALL_DTYPES[1:], ids=str)
def test_search_every_dtype(dtype):
    values = edge_values(dtype)
    check_exactly(SEARCHES, (values.sort()[0], values), (values, values))


@compiled_sweep
def test_search_in_lines_of_many_lengths():
    lengths = (7, 8, 15, 16, 300, 1, 0)
    calls = [
        (small_numbers(3, length).sort()[0], small_numbers(3, 21, seed=1)) for length in lengths
    ]
    check_exactly(SEARCHES, *calls)


@sweep
@pytest.mark.parametrize(
    "source",
    [
        "torch.bucketize(b.t(), a[0])",
        "torch.bucketize(b.long(), a[0], right=True)",
        "torch.bucketize(0.25, a[0])",
        "torch.searchsorted(a[0].long(), 0.5)",
        "torch.searchsorted(a, b.double(), right=True)",
        "torch.searchsorted(a, b[1:])",
        "torch.searchsorted(a, 1.0)",
        "torch.searchsorted(a, b, right=True, side='left')",
        "torch.bucketize(b, a)",
    ],
)
def test_search_arguments(source):
    check_exactly(source, (sample(3, 9).sort()[0], sample(3, 5, seed=1)))


@pytest.mark.backends("interpreter", "native")
def test_search_with_a_sorter():
    lines = sample(3, 9)
    calls = [(lines, sample(3, 5, seed=1), lines.argsort() + shift) for shift in (0, 1)]
    check_exactly("torch.searchsorted(a, b, sorter=c)", *calls)
