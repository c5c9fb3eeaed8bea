"""The error bound of products and convolutions. Terms of one sign are the hardest for it."""

import pytest
import torch
from reduction_checks import check_accuracy

from harness import sample

pytestmark = pytest.mark.backends("native")


def check_both_kinds_of_data(source, *shapes):
    __tracebackhide__ = True
    normal = tuple(sample(*shape, seed=seed) for seed, shape in enumerate(shapes))
    for operands in (normal, tuple(each.abs() for each in normal)):
        check_accuracy([source], operands)


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("F.linear(a, b)", [(112, 640), (176, 640)]),
        ("F.linear(a, b, c)", [(96, 1536), (200, 1536), (200,)]),
        ("F.linear(a, b)", [(2, 1024), (512, 1024)]),
        ("F.linear(a, b)", [(300, 384), (5, 384)]),
        ("a @ b", [(4, 4096), (4096, 200)]),
        ("a.mT @ b", [(3, 1000, 40), (3, 1000, 50)]),
    ],
    ids=str,
)
def test_products(backend, source, shapes):
    check_both_kinds_of_data(source, *shapes)


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("F.conv2d(a, b)", [(2, 64, 14, 14), (32, 64, 3, 3)]),
        ("F.conv2d(a, b)", [(2, 200, 9, 9), (32, 200, 3, 3)]),
        ("F.conv2d(a, b)", [(2, 211, 9, 9), (32, 211, 3, 3)]),
        ("F.conv2d(a, b)", [(1, 512, 9, 9), (64, 512, 1, 1)]),
        ("F.conv2d(a, b, None, 1, 0, 1, 2)", [(2, 256, 9, 9), (32, 128, 3, 3)]),
        ("F.conv2d(a, b, None, 1, 3, 1, 4)", [(2, 80, 12, 12), (12, 20, 7, 7)]),
        ("F.conv1d(a, b)", [(1, 100, 90), (16, 100, 31)]),
        ("F.conv3d(a, b)", [(2, 64, 6, 6, 6), (16, 64, 3, 3, 3)]),
        ("F.conv3d(a, b, None, 1, 1)", [(1, 64, 11, 11, 11), (20, 64, 3, 3, 3)]),
        ("F.conv_transpose2d(a, b, None, 2)", [(2, 512, 6, 6), (512, 16, 4, 4)]),
        ("F.conv_transpose1d(a, b, None, 1, 0, 0, 2)", [(2, 256, 40), (256, 16, 9)]),
    ],
    ids=str,
)
def test_convolutions(backend, source, shapes):
    check_both_kinds_of_data(source, *shapes)


@pytest.mark.parametrize(
    ("sizes", "weight_sizes", "groups"),
    [
        ((2, 16, 19, 19), (320, 1, 7, 7), 16),
        ((8, 64, 35, 35), (64, 1, 5, 5), 64),
        ((1, 8, 2009), (8, 8, 9), 1),
        ((8, 8, 11, 11, 11), (20, 8, 3, 3, 3), 1),
        ((2, 16, 9, 9), (200, 16, 3, 3), 1),
    ],
    ids=str,
)
def test_gradients_of_convolutions(backend, sizes, weight_sizes, groups):
    ones, zeros = [1] * (len(sizes) - 2), [0] * (len(sizes) - 2)
    options = (ones, zeros, ones, False, zeros, groups)
    result = torch.convolution(torch.empty(sizes), torch.empty(weight_sizes), None, *options)
    arguments = ", ".join(map(str, (None, *options, [True, True, False])))
    source = f"torch.ops.aten.convolution_backward(a, b, c, {arguments})[:2]"
    check_both_kinds_of_data(source, result.shape, sizes, weight_sizes)
