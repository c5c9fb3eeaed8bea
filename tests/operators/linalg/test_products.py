"""Matrix products, whoever computes them."""

import functools
import math

import pytest
import torch

import harness
from harness import FLOAT_DTYPES, LAYOUTS, Steps, sample, stock, whole_operands

pytestmark = pytest.mark.backends("native", "cuda")

# Eager's own kernels differ in the sign that they give to a sum of zeros.
check = functools.partial(harness.check, signed_zeros=False)

# Rows, depth and columns.
TINY, LARGE = (3, 5, 7), (17, 24, 70)


def cases(m, k, n):
    return [
        ("F.linear(a, b)", [(m, k), (n, k)]),
        ("F.linear(a, b, c)", [(2, m, k), (n, k), (n,)]),
        ("F.linear(a, b, c)", [(k,), (n, k), (n,)]),
        ("torch.mm(a, b)", [(m, k), (k, n)]),
        ("torch.mv(a, b)", [(m * n, k), (k,)]),
        ("torch.bmm(a, b)", [(3, m, k), (3, k, n)]),
        ("torch.addmm(a, b, c)", [(n,), (m, k), (k, n)]),
    ]


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("sizes", [TINY, LARGE], ids=str)
def test_each_operator(backend, sizes, dtype):
    for source, shapes in cases(*sizes):
        # Some processors multiply bfloat16 themselves, which oneDNN then uses.
        steps = Steps.EITHER if dtype == torch.bfloat16 else Steps.CONTRACTION
        check(source, whole_operands(*shapes, dtype=dtype), exact=True, steps=steps)


@pytest.mark.parametrize("sizes", [TINY, LARGE], ids=str)
def test_without_onednn(backend, sizes, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    for source, shapes in cases(*sizes):
        call = whole_operands(*shapes, dtype=torch.bfloat16)
        report = check(source + ".relu()", call, exact=True, steps=Steps.CONTRACTION)
        assert report.calls[0].onednn_calls == 0


@pytest.mark.parametrize("sizes", [TINY, LARGE, (1, 64, 80), (80, 64, 1), (70, 1, 70)], ids=str)
def test_matmul_broadcasts(backend, sizes):
    m, k, n = sizes
    for shapes in [
        [(k,), (k,)],
        [(k,), (4, k, n)],
        [(2, 3, m, k), (k,)],
        [(2, 3, m, k), (k, n)],
        [(m, k), (2, 3, k, n)],
        [(2, 1, m, k), (3, k, n)],
        [(1, 2, 1, m, k), (2, 1, 3, k, n)],
    ]:
        check("a @ b", whole_operands(*shapes), exact=True, steps=Steps.EITHER)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(backend, layout):
    m, k, n = LARGE
    laid_out = LAYOUTS[layout]
    for source, shapes in cases(m, k, n) + [("F.linear(a, b)", [(1, 64), (80, 64)])]:
        check(
            source,
            tuple(laid_out(each) for each in whole_operands(*shapes)),
            exact=True,
            steps=Steps.EITHER,
        )


def test_views_are_read_where_they_lie(backend):
    source = """
        heads = a.view(-1, 9, 3, 4, 16).permute(2, 0, 3, 1, 4)
        return heads[0] @ heads[1].transpose(-1, -2)
    """
    # cuBLASLt takes only matrices that are evenly spaced.
    batch = 1 if backend.device == "cuda" else 2
    report = check(source, whole_operands((batch, 9, 192)), exact=True, steps=Steps.CONTRACTION)
    assert report.calls[0].library_calls + report.calls[0].kernel_launches == 1


@pytest.mark.parametrize("sizes", [TINY, LARGE], ids=str)
def test_scaled_sums(backend, sizes):
    m, k, n = sizes
    for addend in [(2, m, n), (m, 1), ()]:
        source = "torch.baddbmm(a, b, c, beta=0.5, alpha=2)"
        check(source, whole_operands(addend, (2, m, k), (2, k, n)), exact=True, steps=Steps.EITHER)
    ignored = torch.full((m, n), math.nan)
    check(
        "torch.baddbmm(a, b, c, beta=0)",
        (ignored, *whole_operands((2, m, k), (2, k, n))),
        exact=True,
        steps=Steps.EITHER,
    )


def test_sizes_change(backend):
    calls = [whole_operands((batch, rows, 24), (70, 24), (70,)) for batch, rows in [(2, 9), (3, 9)]]
    calls += [
        whole_operands((batch, rows, 24), (70, 24), (70,)) for batch, rows in [(4, 7), (5, 33)]
    ]
    report = check("F.linear(a, b, c).relu()", *calls, exact=True, steps=Steps.CONTRACTION)
    assert report.calls[-1].plans == 0


@pytest.mark.backends("native")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("sizes", [(2, 67, 90), (4, 1029, 13), (50, 51, 3), (16, 130, 21)], ids=str)
def test_few_rows_or_columns(backend, sizes, dtype):
    m, k, n = sizes
    a, b, c = whole_operands((m, k), (n, k), (n,), dtype=dtype)
    a[0, -8], b[1, -8] = math.inf, math.nan
    steps = Steps.EITHER if dtype == torch.bfloat16 else Steps.KERNELS
    check("F.linear(a, b, c)", (a, b, c), steps=steps)


@pytest.mark.backends("native")
@pytest.mark.parametrize("depth", [193, 3841])
def test_a_long_sum_has_its_epilogue_once(backend, depth):
    source = "F.hardswish(F.linear(a, b, c) * c + d)"
    calls = [whole_operands((m, depth), (20, depth), (20,), (m, 20)) for m in (17, 18, 2)]
    report = check(source, *calls, steps=Steps.CONTRACTION)
    assert [call.kernel_launches for call in report.calls] == [1, 1, 1]


@pytest.mark.backends("native")
def test_batches_of_changing_sizes(backend):
    sizes = [(2, 17), (3, 20), (5, 2), (2, 40)]
    calls = [whole_operands((b, 1, m, 200), (3, 30, 200), (b, 3, m, 30)) for b, m in sizes]
    check("a @ b.mT + c", *calls, exact=True, steps=Steps.CONTRACTION)


def test_nan_and_infinity_survive(backend):
    m, k, n = LARGE
    a, b, c = whole_operands((m, k), (n, k), (n,))
    a[0, 0], a[1, 1], a[2, 2] = math.nan, math.inf, -math.inf
    for activation in ("relu", "relu6", "hardswish", "silu", "sigmoid", "tanh"):
        check(f"F.{activation}(F.linear(a, b, c))", (a, b, c), steps=Steps.CONTRACTION)


def test_autocast(backend):
    source = "F.linear(a, b, c).relu() @ b"
    with torch.autocast(backend.device, dtype=torch.bfloat16):
        check(
            source,
            whole_operands((17, 8), (70, 8), (70,)),
            reference=stock(source),
            steps=Steps.EITHER,
        )


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("torch.mm(a, b)", [(3, 4), (5, 6)]),
        ("torch.mm(a, b)", [(2, 3, 4), (4, 6)]),
        ("torch.bmm(a, b)", [(1, 3, 4), (2, 4, 6)]),
        ("a @ b", [(2, 3, 4), (3, 4, 6)]),
        ("a @ b", [(3, 1), (4, 6)]),
        ("a @ b", [(), (4, 6)]),
        ("a @ b.double()", [(3, 4), (4, 6)]),
        ("F.linear(a, b, c)", [(3, 4), (6, 4), (5,)]),
        ("torch.baddbmm(a, b, c)", [(4, 3, 6), (2, 3, 4), (2, 4, 6)]),
    ],
)
def test_bad_operands_raise(backend, source, shapes):
    assert check(source, whole_operands(*shapes)).calls[0].refusals


@pytest.mark.parametrize("sizes", [(3, 0, 4), (0, 2, 4), (3, 2, 0), (0, 0, 0)], ids=str)
def test_empty_operands(backend, sizes):
    rows, depth, columns = sizes
    source = """
        products = a @ b, torch.addmm(c, a, b, beta=2), F.linear(a, b.t(), c), a @ b.sum(1)
        return products, a.expand(2, -1, -1) @ b, a @ b.expand(2, -1, -1), a[None][:0] @ b[None]
    """
    check(source, whole_operands((rows, depth), (depth, columns), (columns,)), steps=Steps.EITHER)


@pytest.mark.parametrize("factors", ["", ", beta=0.5, alpha=2", ", beta=0"])
def test_an_outer_product_with_an_addend(backend, factors):
    addend = sample(5, 7).index_fill(1, torch.tensor([2]), torch.nan)
    vectors = sample(5, seed=1), sample(7, seed=2)
    addends = addend, addend[0], addend.t().contiguous().t()
    check(f"torch.addr(a, b, c{factors})", *[(each, *vectors) for each in addends])


def test_distances_by_a_product(backend):
    operands = whole_operands((2, 30, 6), (2, 40, 6))
    check(
        "torch.ops.aten._euclidean_dist(a, b)",
        operands,
        signed_zeros=False,
        steps=Steps.CONTRACTION,
    )


@pytest.mark.backends("simulated_gpu_nvrtc", "cuda")
@pytest.mark.parametrize(("depth", "columns"), [(1, 300), (3, 8)])
def test_a_thin_product_on_a_gpu_is_one_kernel_with_its_neighbours(backend, depth, columns):
    call = whole_operands((5000, depth), (columns, depth), (columns,))
    assert check("F.linear(a * 2, b, c).relu()", call).calls[0].kernel_launches == 1


def test_an_epilogue_looks_its_own_value_up(backend):
    call = (*whole_operands((70, 40), (50, 40)), torch.tensor([-9.5, -2.5, 0.5, 3.5, 8.5]))
    check("torch.bucketize(F.linear(a, b).relu() - 4, c) + 1", call, steps=Steps.CONTRACTION)
