"""The gradients of pooling, upsampling and padding."""

import pytest
import torch
import torch.nn.functional as F
from gradient_checks import aten, check_raises, in_both_formats
from reduction_checks import small_numbers, sweep

from harness import FLOAT_DTYPES, LAYOUTS, check, sample

# Kernel, stride, padding and whether the count of windows rounds up.
WINDOWS = [
    ([3, 3], [2, 2], [1, 1], False),
    ([2, 2], [], [0, 0], False),
    ([3, 2], [1, 3], [1, 0], True),
    ([4], [3], [2], True),
    ([7, 9], [1, 1], [0, 0], False),
]


def gradient_of(result):
    return small_numbers(*result.shape, dtype=result.dtype, seed=1)


def max_pool(images, kernel, stride, padding, rounds_up, dilation=1):
    window = (kernel, stride, padding, [dilation], rounds_up)
    result, indices = torch.ops.aten.max_pool2d_with_indices(images, *window)
    (source,) = aten(f"max_pool2d_with_indices_backward(a, b, {str(window)[1:-1]}, c)")
    return source, (gradient_of(result), images, indices)


def average_pool(images, *window, counts_padding=True, divisor=None):
    window = (*window, counts_padding, divisor)
    result = torch.ops.aten.avg_pool2d(images, *window)
    (source,) = aten(f"avg_pool2d_backward(a, b, {str(window)[1:-1]})")
    return source, (gradient_of(result), images)


def adaptive_pool(images, sizes):
    (source,) = aten("_adaptive_avg_pool2d_backward(a, b)")
    return source, (gradient_of(F.adaptive_avg_pool2d(images, sizes)), images)


def upsampling(images, factors):
    scales = ", ".join(str(float(factor)) for factor in factors)
    (source,) = aten(f"upsample_nearest2d_backward(a, a.shape[2:], b.shape, {scales})")
    return source, (gradient_of(F.interpolate(images, scale_factor=factors)), images)


def reflection(images, padding):
    (source,) = aten(f"reflection_pad2d_backward(a, b, {padding})")
    return source, (gradient_of(F.pad(images, padding, "reflect")), images)


def one_of_each(images):
    return [
        max_pool(images, *WINDOWS[0]),
        average_pool(images, *WINDOWS[1]),
        adaptive_pool(images, (images.size(-2), 1)),
        reflection(images, [1, 2, 3, 1]),
        *([upsampling(images, (2, 2))] if images.dim() == 4 else []),
    ]


def check_formats(source, call, **options):
    check(source, *in_both_formats(*call), signed_zeros=False, **options)


def test_on_every_backend(backend):
    for case in one_of_each(sample(2, 5, 7, 19)):
        check(*case, signed_zeros=False)


@sweep
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_sliding_windows(backend, window):
    images = small_numbers(2, 3, 7, 9)
    check_formats(*max_pool(images, *window))
    # A GPU leaves padded channels-last images to ATen.
    unfused = ["aten::avg_pool2d_backward"] if backend.device != "cpu" and any(window[2]) else []
    for options in ({}, {"counts_padding": False}, {"divisor": 3}):
        check_formats(*average_pool(images, *window, **options), unfused=unfused)


@sweep
def test_dilated_maxima(backend):
    check_formats(*max_pool(sample(2, 3, 9, 11), [3, 2], [2, 1], [1, 0], False, dilation=2))


@sweep
def test_adaptive_windows_factors_and_paddings(backend):
    images = sample(2, 3, 6, 7)
    for sizes in [(1, 1), (3, 7), (4, 5), (13, 12)]:
        check_formats(*adaptive_pool(images, sizes))
    for factors in [(1, 3), (4, 2)]:
        check_formats(*upsampling(images, factors))
    for padding in [[0, 0, 0, 0], [6, 6, 5, 5], [0, 3, 2, 0]]:
        check_formats(*reflection(images, padding))


@sweep
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_dtypes(backend, dtype):
    for case in one_of_each(sample(2, 3, 5, 4, dtype=dtype)):
        check(*case, signed_zeros=False)


@sweep
def test_mixed_layouts_and_lone_images(backend):
    for source, call in one_of_each(sample(2, 3, 5, 4)):
        plain, moved = in_both_formats(*call)
        calls = [(moved[0], *plain[1:]), (plain[0], *moved[1:])]
        calls.append((LAYOUTS["expanded"](plain[0]), *plain[1:]))
        check(source, *calls, signed_zeros=False)
    for case in one_of_each(sample(3, 5, 4)):
        check(*case, signed_zeros=False)


@pytest.mark.backends("native", "cuda")
def test_sizes_change(backend):
    series = [one_of_each(sample(n, 3, n + 5, 2 * n + 6)) for n in (2, 3, 4)]
    for cases in zip(*series, strict=True):
        check(cases[0][0], *(call for _, call in cases), signed_zeros=False)


@pytest.mark.backends("native")
def test_a_maximum_may_lie_outside_its_window(backend):
    source, (gradient, images, indices) = max_pool(sample(2, 3, 8, 8), *WINDOWS[0])
    check(source, (gradient, images, indices.flip(-1)), (gradient, images, indices * 0 - 1))


@sweep
def test_other_factors_run_in_aten(backend):
    source, call = upsampling(sample(2, 3, 4, 6), (1.5, 2))
    name = "aten::upsample_nearest2d_backward"
    assert name in check(f"{source} * 2", call, unfused=[name]).unfused


@pytest.mark.backends("interpreter")
def test_a_gradient_of_the_wrong_sizes_raises(backend):
    images = sample(2, 3, 5, 4)
    for source, (gradient, *rest) in [
        max_pool(images, *WINDOWS[0]),
        average_pool(images, *WINDOWS[0]),
        reflection(images, [1, 1, 1, 1]),
    ]:
        check_raises(source, gradient[..., 1:], *rest)
