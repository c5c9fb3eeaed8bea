"""`cat`, `stack` and their kin."""

import itertools

import pytest
import torch
from view_checks import check_exactly, eager_raises, laid_out

from harness import ALL_DTYPES, check, sample, stock

pytestmark = [pytest.mark.backends("interpreter", "cuda"), pytest.mark.usefixtures("backend")]


@pytest.mark.parametrize("join", ["cat", "stack"])
@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 1, 4, 5), (2, 3, 1, 1), (2, 3, 2, 4, 2)])
def test_memory_format(join, shape):
    layouts = ["contiguous", "channels_last", "reversed_strides"]
    for first, second in itertools.product(layouts, repeat=2):
        pieces = laid_out(first, *shape), laid_out(second, *shape, seed=1)
        for dim in (0, 1, -1):
            check_exactly(f"y = torch.{join}([a, b.clone()], {dim})\nreturn y, y + 1", pieces)


@pytest.mark.parametrize("first", ALL_DTYPES)
def test_promotion(first):
    for second in ALL_DTYPES:
        pieces = sample(2, 3, dtype=first), sample(2, 3, dtype=second)
        check_exactly("torch.cat([a, b], 1), torch.stack([a[0, 0], b[0, 0]])", pieces)


def test_empty_pieces():
    image = laid_out("channels_last", 2, 3, 4, 5)
    legacy = sample(0, dtype=torch.float64)
    for pieces in [(image, legacy), (legacy, image), (legacy, legacy), (image, image[:, :0])]:
        check_exactly("torch.cat([a, b, a], -3)", pieces, must_fuse=False)


def test_one_piece_is_copied():
    check_exactly("torch.cat([a]), torch.stack([a])", (sample(3, 4),))


def test_pieces_change_size():
    widths = [(3, 4), (5, 4), (2, 7), (1, 7), (0, 2), (6, 6)]
    calls = [(sample(3, left), sample(3, right, seed=1)) for left, right in widths]
    check_exactly("torch.cat([a * 2, b, torch.cat([b, a], 1)[:, 1:]], 1) + 1", *calls)


def test_list_argument():
    pieces = [sample(2, 3, seed=seed) for seed in range(3)]
    check_exactly("torch.cat(a + a[1:], 1) * len(a), a[-1] * 2", (pieces,), (pieces[:2],))


@pytest.mark.parametrize("join", ["concat", "concatenate", "hstack", "vstack", "row_stack"])
def test_other_names(join):
    for shape in [(), (3,), (2, 3), (2, 3, 4)]:
        check_exactly(f"torch.{join}([a, a * 2])", (sample(*shape),))


@pytest.mark.parametrize(
    "expression",
    [
        "torch.cat([a, a[:1]], 1)",
        "torch.cat([a, a[0]])",
        "torch.cat([a, a], 2)",
        "torch.cat([a[0, 0], a[0, 0]])",
        "torch.cat([a, a[:0, 1:]])",
        "torch.stack([a, a[1:]])",
        "torch.stack([a, a[0, :0]])",
        "torch.stack([a, a], 3)",
    ],
)
def test_raises_what_eager_raises(expression):
    assert eager_raises(expression, (sample(3, 4),))
    check_exactly(expression, (sample(3, 4),))


def test_chunks_that_are_unpacked():
    source = "p, q, r = (a * 2).chunk(3, 1)\nreturn p * q, r"
    check_exactly(source, *[(sample(2, width),) for width in (6, 9, 8, 5)])
    too_few = (sample(2, 4),)
    options = {"reference": stock(source), "must_fuse": False}
    check(source, too_few, unfused=["prim::ConstantChunk", "aten::chunk"], **options)


def test_equal_chunks_of_a_symbolic_size_share_a_kernel():
    source = "p, q, r = a.chunk(3, 1)\ns = p * q\nreturn s, r * s"
    report = check_exactly(source, *[(sample(2, width),) for width in (6, 9, 12)])
    assert [call.kernel_launches for call in report.calls] == [1, 1, 1]
