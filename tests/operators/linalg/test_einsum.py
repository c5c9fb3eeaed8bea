"""Sums of products over labelled dimensions, and products of integers."""

import functools
import math

import pytest
import torch

import harness
from harness import INTEGER_DTYPES, LAYOUTS, Steps, sample, stock, whole_operands
from harness.scripting import prepare

# A traced FX graph has these operators taken apart.
pytestmark = [pytest.mark.backends("native", "cuda"), pytest.mark.front_ends("torchscript")]

check = functools.partial(harness.check, signed_zeros=False, exact=True, steps=Steps.EITHER)

SIZES = {"b": 2, "h": 3, "i": 4, "j": 3, "k": 5, "m": 18, "n": 21, "d": 24, "e": 37, "o": 1}


def operands_of(equation, dtype=torch.float32, **sizes):
    terms = equation.partition("->")[0].replace("...", "bh").split(",")
    shapes = [[(SIZES | sizes)[letter] for letter in term.strip()] for term in terms]
    return whole_operands(*shapes, dtype=dtype)


def einsum(equation, path=None):
    operands = ", ".join("abcdefghij"[: equation.count(",") + 1])
    return f"torch.ops.aten.einsum('{equation}', [{operands}], path={path})"


@pytest.mark.backends("native", "simulated_gpu", "cuda")
@pytest.mark.parametrize(
    "equation",
    [
        "md,dn",
        "md, nd -> nm",
        "bmhd,bnhd->bhmn",
        "...md,dn->n...m",
        "ed,ed->e",
        "emd,ed->me",
        "i,j->ji",
        "mmd,nk->dn",
        "mo,od,dn->n",
        "ij,jk,km,md->id",
        "emi,ej,ijk,em->emk",
        "emk,emi,ijk,em->ej",
        "iim->m",
    ],
)
def test_equations(backend, equation):
    check(einsum(equation), operands_of(equation))


@pytest.mark.parametrize("layout", ["reversed_strides", "every_other", "expanded"])
def test_layouts(backend, layout):
    for equation in ("bmd,dn,bmn->bmn", "mi,mn->nmi"):
        check(einsum(equation), tuple(map(LAYOUTS[layout], operands_of(equation))))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_other_floats(backend, dtype):
    check(einsum("ei,ij,mj->em"), operands_of("ei,ij,mj", dtype))


def test_a_size_of_one_broadcasts(backend):
    check(einsum("...md,...dn"), whole_operands((2, 1, 5, 1), (3, 20, 6)))


def test_a_path_decides_the_strides(backend):
    equation = "mi,ij,jn->mn"
    check(einsum(equation, [2, 1, 0, 1]), operands_of(equation))


def test_one_operand_gives_a_view(backend):
    check("y = torch.einsum('iij->ji', a)\nreturn y, y + 1", operands_of("iij"))


def test_no_outer_product_is_stored(backend):
    """From left to right it would hold 2^40 elements."""
    a, b = whole_operands((1 << 20,), (1 << 20,), dtype=torch.float64)
    a, b = a.to(backend.device), b.to(backend.device)
    _, fused = prepare("torch.einsum('i,j,j->i', a, b, b)", (a, b))
    for _ in range(2):
        fused(a[:3], b[:3])
    assert torch.equal(fused(a[:4096], b), a[:4096] * b.square().sum())
    assert torch.equal(fused(a, b), a * b.square().sum())


def test_gather_product_and_scatter_share_a_kernel(backend):
    source = """
        messages = torch.einsum("emi,ej,ijk,em->emk", a[e], b, c, d)
        return torch.zeros_like(a).index_add(0, e.flip(0), messages)
    """

    def call(edges):
        shapes = (9, 8, 4), (edges, 4), (4, 4, 4), (edges, 8)
        return *whole_operands(*shapes, dtype=torch.float64), torch.arange(edges) * 7 % 9

    report = check(source, call(100), call(120), call(150), steps=Steps.KERNELS)
    assert report.calls[0].kernel_launches <= 2  # The first fills the destination.
    assert report.calls[-1].plans == 0


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (4, 5)]),
        ("ij,jk->ii", [(2, 3), (3, 5)]),
        ("ij,jk->l", [(2, 3), (3, 5)]),
        ("ii,i", [(1, 3), (3,)]),
        ("i..,i", [(2, 3), (2,)]),
        ("i1,i", [(2, 3), (2,)]),
        ("ijk,i", [(2, 3), (2,)]),
        ("ijk...,i", [(2, 3), (2,)]),
    ],
)
def test_bad_equations_raise(backend, equation, shapes):
    assert check(einsum(equation), whole_operands(*shapes)).calls[0].refusals


def test_autocast_is_left_to_aten(backend):
    source = einsum("md,dn")
    with torch.autocast(backend.device, dtype=torch.bfloat16):
        check(
            source,
            operands_of("md,dn"),
            reference=stock(source),
            must_fuse=False,
            unfused=["aten::einsum"],
        )


@pytest.mark.parametrize(
    ("dims", "shapes"),
    [
        ("[1], [0]", [(5, 24, 4), (24, 20)]),
        ("[-1, 0], [0, 2]", [(5, 3, 6), (6, 2, 5)]),
        ("[0, 1], [1, 0]", [(5, 7), (7, 5)]),
        ("[1], [0]", [(5, 1), (7, 3)]),
        ("[1], [0]", [(5, 2), (7, 3)]),
        ("[1, 1], [0, 1]", [(5, 2), (2, 2)]),
    ],
)
def test_tensordot(backend, dims, shapes):
    check(f"torch.ops.aten.tensordot(a, b, {dims})", whole_operands(*shapes))


@pytest.mark.front_ends("torchscript", "fx")
@pytest.mark.parametrize("batch", [(), (2, 9)], ids=str)
def test_bilinear(backend, batch):
    a, b, c, d = whole_operands((*batch, 20), (*batch, 6), (7, 20, 6), (7,))
    check("F.bilinear(a, b, c, d)", (a, b, c, d), (a, b[..., :1], c, d), (a, b, c, d[:1]))


def test_the_gradients_of_bilinear(backend):
    source = """(
        torch._trilinear(d, c, b, [2, 3], [0], [1, 2], [1, 3]),
        torch._trilinear(a, d, b, [1, 3], [2, 3], [1, 2], [0]),
    )"""
    check(source, whole_operands((9, 20), (9, 6), (7, 20, 6), (9, 7)))


@pytest.mark.front_ends("torchscript", "fx")
def test_addmv(backend):
    a, b, c = whole_operands((70,), (70, 90), (90,))
    check("torch.addmv(a, b, c, beta=0.5, alpha=2)", (a, b, c), (a[0], b, c), (a[:2], b, c))
    check("torch.addmv(a, b, c, beta=0)", (a * math.nan, b, c))


@pytest.mark.backends("native")
@pytest.mark.parametrize("dtype", INTEGER_DTYPES, ids=str)
def test_integers_wrap(backend, dtype):
    source = """(
        a @ b,
        F.linear(a, b.t(), b[0]),
        torch.addmm(b[0], a[0], b, beta=3, alpha=2),
        torch.einsum("bmd,dn,dn->nmb", a, b, b),
    )"""
    call = sample(2, 18, 24, dtype=dtype), sample(24, 21, dtype=dtype, seed=1)
    check(source, call, steps=Steps.KERNELS)
