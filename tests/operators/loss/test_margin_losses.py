"""The losses whose targets are 1 and -1, and the triplet loss."""

import pytest
import torch
from pointwise_checks import check_together
from reduction_checks import compiled_sweep, layouts_of, small_numbers, sweep

from harness import FLOAT_DTYPES, sample

NONE, MEAN, SUM = range(3)


def losses(reduction):
    """Of two batches of vectors, and a target for each element."""
    return (
        f"torch._C._nn.soft_margin_loss(a, c, {reduction})",
        f"torch.margin_ranking_loss(a, b, c, 0.3, {reduction})",
        f"torch.hinge_embedding_loss(a, c, 0.7, {reduction})",
        f"torch.cosine_embedding_loss(a, b, c[:, 0], 0.1, {reduction})",
        f"torch.cosine_embedding_loss(a[0], b[0], c[0, 0], 0.1, {reduction})",
        f"torch.triplet_margin_loss(a, b, c, 1.5, 2.0, 1e-6, False, {reduction})",
        f"torch.triplet_margin_loss(a, b, c, 0.5, 1.0, 0.0, True, {reduction})",
    )


def operands(*sizes, dtype=torch.float32):
    """Some targets are 0, which is neither class."""
    vectors = [small_numbers(*sizes, dtype=dtype, seed=seed) / 4 for seed in (0, 1)]
    return *vectors, small_numbers(*sizes, dtype=dtype, seed=2).sign()


@compiled_sweep
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_dtypes(backend, dtype):
    check_together(losses(NONE) + losses(MEAN) + losses(SUM), operands(9, 19, dtype=dtype))


@sweep
def test_targets_may_be_integers(backend):
    first, second, target = operands(9, 5)
    check_together(losses(NONE), (first, second, target.long()))


@sweep
@pytest.mark.parametrize("sizes", [(4, 5), (4, 1)], ids=str)
def test_layouts(backend, sizes):
    call = operands(*sizes)
    for position, operand in enumerate(call):
        for laid_out in layouts_of(operand):
            check_together(losses(NONE), (*call[:position], laid_out, *call[position + 1 :]))


@sweep
def test_sizes_change(backend):
    check_together(losses(MEAN), *(operands(*sizes) for sizes in [(4, 5), (6, 5), (3, 9), (1, 2)]))


@sweep
def test_operands_of_other_ranks_raise(backend):
    sources = [
        "torch.cosine_embedding_loss(a, a, a)",
        "torch.cosine_embedding_loss(a, a[0], a[0])",
        "torch.triplet_margin_loss(a, a, a[0])",
    ]
    check_together(sources, (sample(3, 3),))
