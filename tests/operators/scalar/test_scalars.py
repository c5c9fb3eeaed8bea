"""Sizes, ints, floats, bools and lists. TorchScript's own arithmetic is the reference."""

import itertools
import math

import pytest
import torch
from view_checks import check_exactly, laid_out

from harness import check, sample, stock

pytestmark = [pytest.mark.backends("interpreter", "cuda"), pytest.mark.usefixtures("backend")]

INTS = [7, -7, 2, -3, 1, 2**40 + 1]
FLOATS = [2.5, -0.75, 0.1, -1e-20, 1e300, -0.0, math.inf, math.nan]
ANCHOR = sample(2, 3, 4)


def between_kernels(expression):
    """Source in which a group has to compute `expression`, and returns it."""
    return f"x = a * 2\nresult = {expression}\nreturn x + 1, result"


def check_scalars(expression, calls):
    source = between_kernels(expression)
    check(source, *[(ANCHOR, *call) for call in calls], reference=stock(source))


@pytest.mark.parametrize(
    "expression",
    [
        "b + c, b - c, b * c, b / c",
        "b // c, b % c, math.fmod(b, c)",
        "b == c, b != c, b < c, b <= c, b > c, b >= c",
        "min(b, c), max(b, c)",
    ],
)
def test_two_numbers(expression):
    for left, right in itertools.product([INTS, FLOATS], repeat=2):
        check_scalars(expression, itertools.product(left, right))


def test_powers():
    for exponents in ([2, -1, 0], [0.5, -0.5, 3.0]):
        check_scalars("b ** c", itertools.product([64, 3, -2], exponents))


def test_one_number():
    expression = "-b, abs(b), float(b), bool(b), round(b), math.sqrt(b), math.exp(b), math.log(b)"
    for values in (INTS, FLOATS):
        check_scalars(f"{expression}, math.sin(b), math.cos(b), math.tanh(b)", zip(values))


def test_floats_become_ints():
    check_scalars("int(b), math.floor(b), math.ceil(b)", zip([2.5, -2.5, -0.0, 7.0, 1e15]))


def test_bits():
    check_scalars("b & c, b | c, b ^ c, b << 3, b >> 1", itertools.product(INTS, repeat=2))
    bools = itertools.product([True, False], repeat=2)
    check_scalars("b & c, b | c, b ^ c, not b, b == c, int(b), float(c)", bools)


def test_ints_wrap_in_a_hash():
    check_scalars("(b * 6364136223846793004 + 1442695040888963407) % 6", zip(INTS))


@pytest.mark.parametrize(
    ("expression", "operator", "good", "bad"),
    [
        ("7 // b", "aten::floordiv", 2, 0),
        ("0 ** b", "aten::pow", 2, -1),
        ("math.floor(b)", "aten::floor", 2.5, math.inf),
        ("math.ceil(b)", "aten::ceil", 2.5, math.nan),
        ("x.size(b)", "aten::size", 2, 3),
        ("x.shape[b]", "aten::__getitem__", -3, -4),
    ],
)
@pytest.mark.front_ends("torchscript")
def test_raises_what_torchscript_raises(expression, operator, good, bad):
    source = between_kernels(expression)
    calls = [(ANCHOR, value) for value in (good, bad, good)]
    check(source, *calls, reference=stock(source), unfused=[operator])


@pytest.mark.parametrize(
    "expression",
    [
        "x.size(), x.size(-1), x.dim(), x.numel(), len(x)",
        "x.stride(), x.stride(1), x[1:].storage_offset(), x[:, 1].storage_offset()",
        "x.is_contiguous(), x.is_floating_point(), x.dtype == a.dtype, x.device == a.device",
        "x.shape[1:], x.shape[::-1], x.shape[-2:-9:-1], x.shape[5:], x.shape[-1], len(x.shape)",
        "list(x.shape[:-1]) + [2] * 2, x.shape == a.shape, x.shape != [2, 3], 5 in x.shape",
    ],
)
def test_sizes_and_lists(expression):
    shapes = [(2, 3, 4), (2, 5, 4), (3, 2, 6), (2, 3)]
    source = between_kernels(expression)
    for layout in ("contiguous", "reversed_strides", "unaligned"):
        check(source, *[(laid_out(layout, *shape),) for shape in shapes], reference=stock(source))


def test_values_that_the_host_knows():
    source = between_kernels("int(torch.tensor(b) * 3), float(torch.tensor(b) / 2)")
    check_exactly(source, *[(ANCHOR, value) for value in (5, -7, 2**40)])


@pytest.mark.front_ends("torchscript")
def test_values_that_only_a_kernel_knows():
    source = between_kernels("float(x[0, 0, 0])")
    check(source, (ANCHOR,), (ANCHOR + 1,), unfused=["aten::Float"])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "half_of",
    [
        lambda size: size // 2,
        lambda size: torch.div(size, 2, rounding_mode="trunc"),
        lambda size: (size * 3 - size) // 4,
    ],
    ids=["floor_divide", "trunc", "arithmetic"],
)
def test_traced_size_arithmetic_is_symbolic(half_of):
    def rotate_half(x):
        half = half_of(x.size(-1))
        rotated = torch.cat([-x[..., half:], x[..., :half]], -1)
        return (rotated * x).view(x.size(0) * x.size(1), -1)

    traced = torch.jit.trace(rotate_half, ANCHOR, check_trace=False)
    shapes = [(2, 3, 4), (2, 3, 6), (3, 5, 8), (4, 2, 7), (2, 2, 2), (5, 3, 20)]
    report = check(traced, *[(sample(*shape),) for shape in shapes], reference=rotate_half)
    assert [call.plans for call in report.calls[3:]] == [0, 0, 0]
    assert all(call.kernel_launches == 1 for call in report.calls)
