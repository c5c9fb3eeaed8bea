"""The gradients of convolutions."""

import functools
import itertools

import pytest
import torch
from gradient_checks import aten, check_raises, in_both_formats, wanted
from reduction_checks import check_accuracy

import harness
from harness import FLOAT_DTYPES, LAYOUTS, Steps, sample, whole_numbers

pytestmark = pytest.mark.backends("native", "cuda")

# Eager's own kernels differ in the sign that they give to a sum of zeros.
check = functools.partial(harness.check, signed_zeros=False)

NAME = "aten::convolution_backward"

# The sizes of the input and the weights, and the arguments that differ from the defaults.
CASES = [
    ((2, 3, 9, 11), (20, 3, 3, 3), {"padding": 1}),
    ((2, 24, 9, 8), (40, 24, 1, 1), {"stride": 2}),
    ((1, 5, 9, 11), (7, 5, 2, 3), {"stride": 3, "padding": 2, "dilation": 2}),
    ((2, 6, 5, 6), (9, 2, 3, 3), {"padding": 1, "groups": 3}),
    ((2, 16, 5, 6), (16, 1, 3, 3), {"padding": 1, "groups": 16}),
    ((2, 8, 4, 3), (96, 8, 3, 3), {"padding": 1}),
    ((3, 8, 1, 1), (4, 8, 1, 1), {}),
    ((2, 4, 19), (6, 4, 3), {"stride": 2, "padding": 1}),
    ((2, 3, 4, 5, 6), (5, 3, 2, 3, 2), {"padding": 1}),
    ((2, 4, 5, 6), (4, 6, 3, 3), {"stride": 2, "padding": 1, "transposed": True, "extra": 1}),
    ((2, 4, 3, 3), (4, 96, 3, 3), {"transposed": True}),
    ((2, 4, 7), (4, 3, 2), {"stride": 3, "transposed": True, "groups": 2}),
]


def backward(sizes, weight_sizes, options, dtype=torch.float32, mask=(True,) * 3, of=whole_numbers):
    """The source text, and the gradient, the input and the weights."""
    axes = len(sizes) - 2
    defaults = {"stride": 1, "padding": 0, "dilation": 1, "transposed": False, "extra": 0}
    given = defaults | {"groups": 1} | options
    settings = [v if k in ("transposed", "groups") else [v] * axes for k, v in given.items()]
    images, weights = of(*sizes), of(*weight_sizes, seed=1)
    result = torch.convolution(images, weights, None, *settings)
    arguments = ", ".join(map(str, ([result.size(1)], *settings, list(mask))))
    (source,) = aten(f"convolution_backward(a, b, c, {arguments})")
    call = (of(*result.shape, seed=2), images, weights)
    return wanted(source, mask), tuple(each.to(dtype) for each in call)


def test_each_form(backend):
    for case in CASES:
        check(*backward(*case), steps=Steps.EITHER)


@pytest.mark.parametrize("dtype", [d for d in FLOAT_DTYPES if d != torch.float32], ids=str)
def test_dtypes(backend, dtype):
    for case in CASES[3], CASES[7], CASES[9]:
        check(*backward(*case, dtype), steps=Steps.EITHER)


def test_without_onednn(backend, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    for case in CASES[::3]:
        check(*backward(*case), steps=Steps.EITHER)


@pytest.mark.backends("interpreter", "avx2", "avx512")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_they_are_generated(backend, dtype):
    cases = [case for case in CASES if "groups" not in case[2]]
    cases += [
        ((2, 18, 5, 6), (20, 9, 3, 2), {"padding": 3, "groups": 2}),
        ((2, 18, 9, 6), (20, 9, 3, 2), {"stride": 2, "dilation": 2, "groups": 2}),
        ((2, 18, 5), (18, 9, 4), {"stride": 2, "transposed": True, "groups": 2}),
    ]
    with torch.backends.mkldnn.flags(enabled=False):
        for case in cases:
            check(*backward(*case, dtype), exact=True)


def test_masks(backend):
    for mask in itertools.product([False, True], repeat=3):
        if any(mask):
            check(
                *backward(*CASES[0], mask=mask),
                must_fuse=mask[2] or backend.device == "cpu",
                steps=Steps.EITHER,
            )


@pytest.mark.parametrize("which", [{0}, {1}, {2}, {0, 1, 2}], ids=str)
def test_channels_last_operands(backend, which):
    for case in CASES:
        source, call = backward(*case)
        formats = in_both_formats(*call)
        mixed = tuple(formats[position in which][position] for position in range(3))
        is_plane = len(case[0]) == 4
        check(
            source,
            mixed,
            unfused=[] if is_plane else [NAME],
            must_fuse=is_plane,
            steps=Steps.EITHER,
        )


@pytest.mark.backends("cuda")
def test_a_source_that_fits_both_formats_decides_for_the_weights(backend):
    source, (gradient, images, weights) = backward((1, 1, 4, 3), (1, 2, 3, 4), {"transposed": True})
    check(source, (gradient, images, in_both_formats(weights)[1][0]), steps=Steps.EITHER)


@pytest.mark.parametrize("layout", ["every_other", "expanded", "reversed_strides"])
def test_layouts(backend, layout):
    source, call = backward(*CASES[0])
    check(source, tuple(map(LAYOUTS[layout], call)), steps=Steps.EITHER)


@pytest.mark.backends("native")
def test_channels_last_needs_no_conversion(backend):
    source, call = backward((4, 32, 16, 16), (48, 32, 1, 1), {}, mask=(True, True, False))
    first = check(source, in_both_formats(*call)[1], steps=Steps.EITHER).calls[0]
    assert first.library_calls + first.kernel_launches == 2


def test_arithmetic_after_a_gradient(backend):
    source, call = backward(*CASES[0])
    check(f"x, w, _ = {source}\nreturn x + b, w * c", *in_both_formats(*call), steps=Steps.EITHER)


def test_sizes_change(backend):
    cases = [backward((n, 3, n + 5, 9), *CASES[0][1:]) for n in (2, 3, 4, 5)]
    report = check(cases[0][0], *(call for _, call in cases), steps=Steps.EITHER)
    assert report.calls[-1].plans == 0


@pytest.mark.backends("native")
@pytest.mark.parametrize(
    "case",
    [
        ((4, 256, 7, 7), (256, 256, 3, 3), {"padding": 1}),
        ((8, 32, 40, 40), (32, 32, 3, 3), {"padding": 1}),
        ((4, 3, 96, 96), (32, 3, 7, 7), {"padding": 3, "stride": 2}),
    ],
    ids=["deep", "wide", "stem"],
)
def test_accuracy_of_long_sums(backend, case):
    source, call = backward(*case, of=sample)
    for each in in_both_formats(*call):
        check_accuracy([source], each)


@pytest.mark.backends("native")
def test_bad_operands_raise(backend):
    source, (gradient, images, weights) = backward(*CASES[0])
    check_raises(source, gradient, images[:, 1:], weights)
    check_raises(source, gradient, images, weights.double())
