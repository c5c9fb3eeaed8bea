"""Sums, extremes, variances, norms and softmax: their dtypes, dimensions and special values."""

import math

import pytest
import torch
from pointwise_checks import applied, check_together
from reduction_checks import compiled_sweep, layouts_of, small_numbers, special_rows, sweep

from harness import ALL_DTYPES, FLOAT_DTYPES, INTEGER_DTYPES, check, edge_values, sample


def over_dims(dims, keepdim):
    """The operators that take a list of dimensions."""
    return (
        *applied("sum nansum mean amax amin any all logsumexp", f"a, {dims}, {keepdim}"),
        *applied("var std var_mean std_mean", f"a, {dims}, correction=0, keepdim={keepdim}"),
        f"torch.linalg.vector_norm(a, 2, {dims}, {keepdim})",
        f"torch.count_nonzero(a, {dims})",
    )


def along_dim(dim, keepdim):
    """Those that take one."""
    return (
        *applied("prod max min argmax argmin any all", f"a, {dim}, {keepdim}"),
        *applied("softmax log_softmax count_nonzero", f"a, {dim}"),
        f"torch.aminmax(a, dim={dim}, keepdim={keepdim})",
    )


OF_ALL = applied("sum nansum mean max min aminmax argmax argmin any all count_nonzero", "a")
SPREADS = applied("var std var_mean std_mean", "a")
NORMS = tuple(
    f"torch.linalg.vector_norm(a, {order}, [1])"
    for order in (0, 1, 2, 3, 0.5, -1, "math.inf", "-math.inf")
)


@compiled_sweep
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_dtypes(backend, dtype):
    sources = (
        *applied("sum nansum mean amax amin max min argmax argmin any all", "a, 1"),
        *applied("count_nonzero var_mean std softmax linalg.norm", "a, dim=1"),
        *applied("sum aminmax argmax any", "a"),
        "torch.prod(a[:, :5], 1)",
        "torch.dot(a[0], a[1])",
    )
    check_together(sources, (small_numbers(3, 37, dtype=dtype),))


@sweep
@pytest.mark.parametrize("dtype", [torch.bool, *INTEGER_DTYPES], ids=str)
def test_integers_wrap_and_reach_their_limits(backend, dtype):
    values = edge_values(dtype)
    rows = torch.stack([values, values.flip(0), values.max().expand_as(values)]).repeat(1, 3)
    rows = torch.cat([rows, values.min().expand_as(rows[:1])])
    sources = (
        *applied("sum prod max min argmax argmin", "a, 1"),
        *applied("sum prod", "a, 1, dtype=a.dtype"),
        "torch.logsumexp(a, 1)",
        "torch.vdot(a[0], a[1])",
    )
    check_together(sources, (rows,))


@sweep
@pytest.mark.parametrize("source", [torch.bool, torch.int16, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize(
    "target", [torch.bool, torch.int8, torch.int64, torch.bfloat16, torch.float32], ids=str
)
def test_dtype_arguments(backend, source, target):
    sources = [
        *applied("sum mean softmax", f"a, 1, dtype={target}"),
        f"torch.prod(a[:, :2], 1, dtype={target})",
        f"torch.linalg.vector_norm(a, 1, [1], dtype={target})",
    ]
    if target.is_floating_point or not source.is_floating_point:
        sources.append(f"torch.nansum(a, 1, dtype={target})")
    check_together(sources, ((small_numbers(3, 9) * 1.5).to(source),))


@compiled_sweep
@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("dims", [[0], [-1], [2, 0], [0, 1, 2]], ids=str)
def test_lists_of_dims(backend, dims, keepdim):
    check_together(over_dims(dims, keepdim), (small_numbers(5, 6, 19),))


@compiled_sweep
@pytest.mark.parametrize(("dim", "keepdim"), [(0, True), (1, False), (-1, True)])
def test_single_dims(backend, dim, keepdim):
    check_together(along_dim(dim, keepdim), (small_numbers(5, 6, 19),), signed_zeros=False)


@sweep
@pytest.mark.parametrize("keepdim", [False, True])
def test_no_dims_named(backend, keepdim):
    check_together(over_dims("b", keepdim), (small_numbers(5, 6), []), unfused=["aten::logsumexp"])
    sources = (
        *applied("sum mean var argmax argmin", f"a, dim=None, keepdim={keepdim}"),
        f"torch.aminmax(a, keepdim={keepdim})",
    )
    unfused = ["aten::aminmax"] if backend.device == "cuda" and keepdim else []
    check_together(sources, (small_numbers(5, 6),), unfused=unfused)


@sweep
@pytest.mark.parametrize("sizes", [(5, 6, 7), (1, 6, 1), (5, 1, 3)], ids=str)
def test_layouts(backend, sizes):
    sources = (*over_dims([0], True), *along_dim(1, False), *OF_ALL, *SPREADS)
    for layout in layouts_of(small_numbers(*sizes)):
        check_together(sources, (layout,))


@compiled_sweep
def test_sizes_change(backend):
    sources = (*applied("sum mean max argmin softmax logsumexp", "a, 1"), "torch.var_mean(a)")
    sizes = [(3, 37), (4, 50), (7, 3), (2, 1), (1, 130), (9, 41)]
    report = check(", ".join(sources), *[(small_numbers(*size),) for size in sizes])
    assert report.calls[-1].plans == 0


@sweep
@pytest.mark.parametrize("dim", [0, -1, 1])
def test_zero_dim_input(backend, dim):
    sources = (*over_dims([dim], True), *along_dim(dim, True), *OF_ALL, "torch.prod(a)")
    check_together(sources, (torch.tensor(-2.5),))


@sweep
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("sizes", [(0, 7), (7, 0), (0, 0)], ids=str)
def test_empty_input(backend, sizes):
    spreads = {f"aten::{name}" for name in ("var", "std", "var_mean", "std_mean")}
    sources = (*over_dims([1], True), *along_dim(1, False), *OF_ALL, *NORMS, "torch.prod(a)")
    check_together(sources, (torch.empty(sizes),), unfused=spreads, must_fuse=any(sizes))


@sweep
def test_bad_dims_raise(backend):
    for source in (*over_dims([2], False), *over_dims([1, -1], False), *along_dim(-3, False)):
        check(source, (sample(3, 7),))


@compiled_sweep
@pytest.mark.parametrize("length", [3, 37])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_special_values(backend, dtype, length):
    sources = (
        *applied("sum nansum mean prod amax amin max min argmax argmin any all", "a, 1"),
        *applied("count_nonzero var std logsumexp softmax log_softmax", "a, 1"),
        *NORMS,
    )
    check_together(sources, (special_rows(dtype, length),))


def test_first_tie_or_nan_wins(backend):
    rows = torch.ones(4, 300)
    rows[1, [290, 17, 100]] = 2
    rows[2, [299, 64]] = -math.inf
    rows[3, [5, 200, 131]] = torch.tensor([math.inf, math.nan, math.nan])
    check("a.max(1), a.argmin(1), a.argmax(), b.min(0), b.argmax()", (rows, rows.t().contiguous()))


@compiled_sweep
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_max_returns_the_zero_that_it_points_to(backend, dtype):
    zeros = torch.zeros(8, 37, dtype=dtype).copysign(sample(8, 37, dtype=dtype))
    check("a.max(1), a.min(0), a[:, :3].max(1)", (zeros,), exact=True)


@sweep
def test_max_and_min_of_two_tensors(backend):
    check("torch.max(a, b), torch.min(a, b.max())", (sample(3, 7), sample(7, seed=1)), exact=True)


@sweep
def test_corrections(backend):
    sources = (
        *applied("var std_mean", "a, False"),
        *applied("std var_mean", "a, [1], True, True"),
        *applied("var std", "a, [0], correction=b"),
    )
    check_together(sources, *[(sample(6, 7), correction) for correction in (2.0, 0.5, -3.0)])


@sweep
def test_eager_still_warns_of_no_degrees_of_freedom(backend):
    with pytest.warns(UserWarning, match="degrees of freedom"):
        report = check("a.var([1], correction=7) + 1", (sample(6, 7),), unfused=["aten::var"])
    assert "aten::var" in report.unfused


@sweep
def test_spellings_of_norms(backend):
    sources = (
        *applied("linalg.norm linalg.vector_norm ops.aten.norm", "a"),
        *applied("linalg.norm", "a, 'fro'"),
        *applied("linalg.norm ops.aten.norm", "a, 1, [0], True"),
        "torch.linalg.norm(a, dim=[1, 0], keepdim=True)",
        "torch.linalg.norm(a[0], 3)",
        "torch.linalg.norm(a[None], dim=[0, 1, 2])",
        "torch.linalg.norm(a[0], 'fro')",
        "torch.ops.aten.norm(a, 2, dtype=torch.float64)",
        "torch.linalg.vector_norm(a[:, :1] * 1e30, 2, [1])",
    )
    check_together(sources, (sample(6, 7),))
    check("torch.linalg.vector_norm(a, b)", *[(sample(9), order) for order in (2.0, 3.0, 1.5, 0.0)])


@sweep
@pytest.mark.parametrize("order", [1, 2, "'nuc'"])
def test_matrix_norms_run_in_aten(backend, order):
    check(f"torch.linalg.norm(a * 2, {order})", (sample(6, 7),), unfused=["aten::linalg_norm"])


@sweep
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_spellings_of_softmax(backend, dtype):
    sources = (
        *applied("_softmax _log_softmax", "a, 1, False"),
        *applied("_softmax _log_softmax", "a, 1, True"),
        *applied("special.softmax special.log_softmax", "a, 0, dtype=torch.float32"),
        "torch.special.logsumexp(a.float(), [0])",
    )
    check_together(sources, (sample(6, 7, dtype=dtype),))


@sweep
@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.float32, torch.float32),
        (torch.float64, torch.float32),
        (torch.int32, torch.float32),
        (torch.int32, torch.int32),
        (torch.bfloat16, torch.bfloat16),
        (torch.float16, torch.float16),
    ],
    ids=str,
)
def test_distances(backend, dtypes):
    sources = (
        *applied("dist pairwise_distance cosine_similarity", "a, b"),
        *applied("dist pairwise_distance", "a, b, 1.0"),
        "torch.pairwise_distance(a, b, 3.0, 0.5, True)",
        "torch.cosine_similarity(a, b, 0, 4.0)",
        "torch.cosine_similarity(a, b, 2)",
        "torch.dot(a[0], b[0])",
    )
    a = small_numbers(6, 9, dtype=dtypes[0])
    a[2] = 0
    b = small_numbers(6, 9, dtype=dtypes[1], seed=1)
    check_together(sources, (a, b), (a.t().contiguous().t(), b[:1]))


@pytest.mark.backends("native")  # A GPU cannot even compare such tensors.
def test_more_dimensions_than_eager_takes(backend):
    for source in ("a.amax(-1)", "a.sum([0])", "a.flip(0)"):
        check(source, (torch.ones([1] * 65),), must_fuse=False)


@sweep
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int32], ids=str)
def test_mean_of_what_is_no_nan(backend, dtype):
    sources = ["a.nanmean()", "a.nanmean([0], True)", "a.nanmean([1], dtype=torch.float64)"]
    rows = small_numbers(5, 19, dtype=dtype)
    if dtype.is_floating_point:
        rows[0], rows[1:, 3] = math.nan, math.nan
    check_together(sources, (rows,), (rows.t(),), (rows[:0],))


@sweep
@pytest.mark.parametrize("order", ["1", "-1", "math.inf", "-math.inf"])
def test_matrix_norms(backend, order):
    choices = ["[0, 2]", "[2, 1], True", "[-1, 0], dtype=torch.float64", "[1, 1]"]
    sources = [f"torch.linalg.norm(a, {order}, {choice})" for choice in choices]
    check_together([*sources, f"torch.linalg.norm(a[0], {order})"], (small_numbers(3, 6, 7),))
