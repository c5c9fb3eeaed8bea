import itertools
import math

import pytest
import torch
from reduction_checks import compiled_sweep, sweep
from window_checks import (
    IMAGE_LAYOUTS,
    check_accepted_or_not,
    check_rejected,
    special_images,
    together,
)

from harness import check, sample

LINEAR, NEAREST, CUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)


def with_every_padding(interpolation):
    return together(
        *(
            f"torch.grid_sampler_2d(a, b, {interpolation}, {padding}, {aligns_corners})"
            for padding in (ZEROS, BORDER, REFLECTION)
            for aligns_corners in (False, True)
        )
    )


def grid_of(coordinates):
    return torch.tensor(list(itertools.product(coordinates, repeat=2)))[None, None]


@sweep
@pytest.mark.parametrize("interpolation", [LINEAR, NEAREST, CUBIC])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_modes(backend, interpolation, dtype):
    source = with_every_padding(interpolation)
    grid = sample(2, 4, 5, 2, dtype=dtype, seed=1) * 2
    check(source, (sample(2, 2, 5, 7, dtype=dtype), grid))


@sweep
@pytest.mark.parametrize("interpolation", [LINEAR, NEAREST, CUBIC])
def test_edges_ties_and_images_of_one_row(backend, interpolation):
    source = with_every_padding(interpolation)
    grid = grid_of([-3.0, -1.25, -1.0, -0.5, 0.0, 0.25, 1.0, 1.25, 2.0])
    check(source, (sample(1, 1, 5, 4), grid), (sample(1, 1, 1, 4), grid), signed_zeros=False)


@sweep
@pytest.mark.parametrize("interpolation", [LINEAR, NEAREST])
@pytest.mark.parametrize("padding", [ZEROS, BORDER])
def test_special_values(backend, interpolation, padding):
    source = f"torch.grid_sampler(a, b, {interpolation}, {padding}, False)"
    grid = grid_of([-math.inf, -1e20, -1.0, 0.3, 1.0, math.inf, math.nan])
    check(source, (sample(1, 3, 4, 4), grid), (special_images(1, 3, 4, 4), grid))


@sweep
@pytest.mark.parametrize("layout", IMAGE_LAYOUTS)
def test_strides(backend, layout):
    lay_out = IMAGE_LAYOUTS[layout]
    grid = sample(2, 2, 3, 4, seed=1).permute(0, 2, 3, 1)
    check("F.grid_sample(a, b, align_corners=False)", (lay_out(sample(2, 3, 4, 5)), grid))


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_reduced_floats(backend, dtype):
    images, grid = sample(2, 3, 4, 5, dtype=dtype), sample(2, 3, 4, 2, dtype=dtype)
    check_accepted_or_not("F.grid_sample(a, b, align_corners=False)", images, grid)


@sweep
@pytest.mark.parametrize(
    "arguments",
    ["a, b[:1]", "a, b[..., :1]", "a, b.double()", "a.int(), b.int()", "a[0], b", "a[..., :0], b"],
)
def test_errors(backend, arguments):
    source = f"torch.grid_sampler({arguments}, 0, 0, False)"
    check_rejected(source, sample(2, 3, 4, 5), sample(2, 3, 4, 2))


@compiled_sweep
def test_kernels_for_changing_sizes(backend):
    source = "F.grid_sample(a, b * 0.7, padding_mode='reflection', align_corners=False)"
    check(source, *[(sample(1, 4, 5, width), sample(1, 3, width, 2)) for width in (19, 11, 6)])


def test_large_images_on_the_cpu_are_left_to_aten():
    source = "F.grid_sample(a, b.tanh(), align_corners=False)"
    arguments = (sample(1, 3, 20, 20), sample(1, 20, 20, 2))
    assert check(source, arguments, unfused=["aten::grid_sampler"]).unfused


@pytest.mark.backends("cuda")
def test_large_images_on_a_gpu(backend):
    images, grid = sample(2, 3, 40, 50), sample(2, 30, 33, 2, seed=1)
    check("F.grid_sample(a, b, align_corners=False)", (images, grid))
