"""Convolutions."""

import functools
import math

import pytest
import torch

import harness
from harness import FLOAT_DTYPES, LAYOUTS, Steps, whole_operands

pytestmark = pytest.mark.backends("native", "cuda")

# Eager's own kernels differ in the sign that they give to a sum of zeros.
check = functools.partial(harness.check, signed_zeros=False)

CASES = [
    ("F.conv1d(a, b, c, 2, 1)", [(2, 4, 19), (6, 4, 3), (6,)]),
    ("F.conv1d(a, b, None, 1, 'same', 2, 2)", [(4, 19), (6, 2, 3)]),
    ("F.conv2d(a, b, c, 1, 1)", [(2, 3, 9, 11), (20, 3, 3, 3), (20,)]),
    ("F.conv2d(a, b, c, [2, 1], [0, 2], [1, 2])", [(1, 5, 9, 11), (7, 5, 2, 3), (7,)]),
    ("F.conv2d(a, b, None, 1, 'valid')", [(5, 9, 11), (7, 5, 1, 1)]),
    ("F.conv2d(a, b, c, 2)", [(2, 24, 9, 11), (40, 24, 1, 1), (40,)]),
    ("F.conv2d(a, b, c, 1, 1, 1, 3)", [(2, 6, 9, 11), (9, 2, 3, 3), (9,)]),
    ("F.conv2d(a, b, c, 1, 1, 1, 4)", [(2, 4, 9, 11), (8, 1, 3, 3), (8,)]),
    ("F.conv2d(a, b, c, 1, 1, 1, 16)", [(2, 16, 9, 11), (16, 1, 3, 3), (16,)]),
    ("F.conv1d(a, b, c)", [(2, 96, 9), (5, 96, 7), (5,)]),
    ("F.conv2d(a, b, c, 1, 4)", [(1, 1, 3, 3), (1, 1, 2, 2), (1,)]),
    ("F.conv2d(a, b, c)", [(3, 72, 1, 1), (80, 72, 1, 1), (80,)]),
    ("F.conv2d(a, b, c)", [(2, 4, 3, 3), (5, 4, 3, 3), (5,)]),
    ("F.conv3d(a, b, c, 1, 1)", [(2, 3, 4, 5, 6), (5, 3, 2, 3, 2), (5,)]),
    ("F.conv_transpose1d(a, b, c, 3)", [(2, 4, 7), (4, 6, 2), (6,)]),
    ("F.conv_transpose2d(a, b, c, 2, 1, 1)", [(2, 4, 5, 6), (4, 6, 3, 3), (6,)]),
    ("F.conv_transpose2d(a, b, c, 2, 0, 1, 2, 2)", [(4, 5, 6), (4, 3, 2, 3), (6,)]),
    ("F.conv_transpose3d(a, b, None, 2)", [(1, 4, 2, 3, 4), (4, 3, 2, 2, 2)]),
    (
        "torch._convolution(a, b, c, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, "
        "False, False, True, True)",
        [(2, 3, 9, 11), (20, 3, 3, 3), (20,)],
    ),
]
CONVOLUTIONS = ["aten::conv2d", "aten::conv3d", "aten::conv_transpose2d", "aten::conv_transpose3d"]


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 2 else tensor


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_each_form(backend, dtype):
    for source, shapes in CASES:
        check(source, whole_operands(*shapes, dtype=dtype), steps=Steps.EITHER)


def test_without_onednn(backend, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    for source, shapes in CASES:
        check(source + ".relu()", whole_operands(*shapes), steps=Steps.EITHER)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("which", [{0}, {1}, {0, 1}], ids=str)
def test_channels_last_operands(backend, which, dtype):
    for source, shapes in CASES:
        call = [
            channels_last(each) if position in which else each
            for position, each in enumerate(whole_operands(*shapes, dtype=dtype))
        ]
        left_to_aten = [*CONVOLUTIONS, "aten::conv1d", "aten::conv_transpose1d"]
        left_to_aten += ["aten::_convolution"]
        check(f"{source} * 2", tuple(call), unfused=left_to_aten, steps=Steps.EITHER)


@pytest.mark.parametrize("function", ["conv1d", "conv_transpose1d"])
@pytest.mark.parametrize(("length", "channels"), [(1, 5), (9, 1)])
def test_a_transposed_sequence_of_one_step_or_channel_counts_as_channels_last(
    backend, function, length, channels
):
    shape = (6, channels, 1) if function == "conv1d" else (channels, 6, 1)
    call = whole_operands((2, length, channels), shape)
    check(f"F.{function}(a.transpose(1, 2), b) * 2", tuple(call), unfused=[f"aten::{function}"])


@pytest.mark.backends("native")
def test_channels_last_needs_no_conversion(backend):
    a, b = (channels_last(each) for each in whole_operands((2, 8, 9, 11), (20, 8, 3, 3)))
    report = check("F.conv2d(a, b)", (a, b), steps=Steps.CONTRACTION)
    assert report.calls[0].kernel_launches == 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(backend, layout):
    for source, shapes in CASES[2:4]:
        call = tuple(LAYOUTS[layout](each) for each in whole_operands(*shapes))
        check(source, call, steps=Steps.CONTRACTION)


def test_a_long_sum(backend):
    calls = [whole_operands((n, 192, 5, 6), (24, 192, 3, 3), (24,)) for n in (1, 2, 3)]
    check("F.conv2d(a, b, c, 1, 1).relu()", *calls, steps=Steps.CONTRACTION)


def test_sizes_change(backend):
    sizes = [(2, 9, 11), (3, 9, 11), (4, 12, 7), (5, 8, 14)]
    calls = [whole_operands((n, 3, h, w), (8, 3, 3, 3), (8, 1, 3, 3)) for n, h, w in sizes]
    source = "F.conv2d(F.conv2d(a, b, None, 2, 1).relu(), c, None, 1, 1, 1, 8)"
    report = check(source, *calls, steps=Steps.EITHER)
    assert report.calls[-1].plans == 0


@pytest.mark.backends("native")
def test_nan_and_infinity_survive(backend):
    a, b, c = whole_operands((1, 8, 9, 11), (20, 8, 3, 3), (20,))
    a[0, 0, 1, 1], a[0, 1, 4, 5], a[0, 2, 7, 9] = math.nan, math.inf, -math.inf
    for activation in ("relu", "relu6", "hardswish", "silu"):
        check(f"F.{activation}(F.conv2d(a, b, c))", (a, b, c), steps=Steps.CONTRACTION)


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("F.conv2d(a, b)", [(1, 3, 5, 5), (4, 2, 3, 3)]),
        ("F.conv2d(a, b)", [(1, 3, 2, 5), (4, 3, 3, 3)]),
        ("F.conv2d(a, b)", [(5, 5), (4, 3, 3, 3)]),
        ("F.conv2d(a, b.double())", [(1, 3, 5, 5), (4, 3, 3, 3)]),
        ("F.conv2d(a, b, c)", [(1, 3, 5, 5), (4, 3, 3, 3), (3,)]),
        ("F.conv2d(a, b, None, 0)", [(1, 3, 5, 5), (4, 3, 3, 3)]),
        ("F.conv2d(a, b, None, 1, -1)", [(1, 3, 5, 5), (4, 3, 3, 3)]),
        ("F.conv2d(a, b, None, 2, 'same')", [(1, 3, 5, 5), (4, 3, 3, 3)]),
        ("F.conv2d(a, b, None, 1, 0, 1, 3)", [(1, 3, 5, 5), (4, 1, 3, 3)]),
        ("F.conv_transpose2d(a, b, None, 2, 0, 2)", [(1, 3, 5, 5), (3, 4, 3, 3)]),
    ],
)
@pytest.mark.backends("native")
def test_bad_operands_raise(backend, source, shapes):
    assert check(source, whole_operands(*shapes)).calls[0].refusals


@pytest.mark.backends("interpreter", "avx2", "avx512")
def test_a_depthwise_convolution_of_a_square_is_read_transposed(backend):
    source = "(F.conv2d(a, b, groups=16).transpose(2, 3) * 2).sum(1).relu()"
    operands = whole_operands((2, 16, 9, 9), (16, 1, 3, 3))
    check(source, operands, exact=True)
    check("(F.conv2d(a, b, groups=16).transpose(2, 3) * 2).contiguous()", operands, exact=True)


@pytest.mark.backends("interpreter", "avx2", "avx512")
def test_a_depthwise_convolution_computes_a_cheap_source_but_pads_with_zeros(backend):
    images, filters = whole_operands((2, 16, 9, 9), (16, 1, 3, 3))
    call = images.contiguous(memory_format=torch.channels_last), filters
    report = check("F.conv2d(a.relu() + 1, b, padding=1, groups=16)", call, exact=True)
    assert report.calls[0].kernel_launches == 2  # The other lays out the weights.


@pytest.mark.backends("native")
@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("F.conv_transpose2d(a, b, c, 2, 2, 1)", [(3, 4, 70, 61), (4, 9, 5, 4), (9,)]),
        ("F.conv_transpose2d(a, b, c, [1, 3], [0, 1])", [(3, 4, 70, 61), (4, 17, 2, 5), (17,)]),
        ("F.conv_transpose2d(a, b, c, 2)", [(50, 1, 3, 13), (1, 24, 5, 5), (24,)]),
        ("F.conv_transpose1d(a, b, c, 4, 3, 2)", [(5, 3, 3000), (3, 10, 9), (10,)]),
    ],
)
def test_a_large_strided_spreading_goes_phase_by_phase(backend, source, shapes):
    report = check(source, whole_operands(*shapes), exact=True)
    assert report.calls[0].kernel_launches > 4
