"""Gathers among other operators, where indices that depend on data meet the schedulers."""

import pytest
import torch
from gather_checks import check_gather, positions

from harness import check, environment, sample

pytestmark = [
    pytest.mark.backends("interpreter", "avx512", "avx2", "simulated_gpu", "cuda"),
    pytest.mark.usefixtures("backend"),
]

# `a` is a square matrix, and `b` a vector of positions in it.
CHAINS = [
    "(a * 2 + a[0])[b] - 1",
    "(a + 1).t()[b] * a[:, b].t()",
    "torch.cat([a, a * 2])[b * 2] + 1",
    "torch.cat([a, a * 2], 1)[b] + 1",
    "torch.cat([a[b], a, a[b.flip(0)]]) * 2",
    "a[torch.cat([b, -b - 1])] + 1",
    "a[b][:, b][b % b.size(0)]",
    "a[b[b % b.size(0)]]",
    "(a * 2).view(-1)[b * a.size(0) + b]",
    "(a * 2).t().take(b[:, None] * b)",
    "a[(a[0] > 0).long()] + a[torch.arange(a.size(0), device=a.device)]",
    "a[b].view(-1, 1)[1::2] * 3",
    "a[b].t().contiguous() + a[0, b]",
    "a.gather(0, b[:, None].expand(-1, a.size(1))) + a[b]",
    "y = a * 3\nrows = b // 2\nreturn y, rows, y[rows] + 1",
    "y = a * 3\nrows = b + 0\nz = y[rows]\ny.add_(1)\nrows.mul_(0)\nreturn z, y[rows]",
    "F.one_hot(b, a.size(0)) * a[b]",
    "a.repeat_interleave(3, 1)[b] + 1",
]


def call(size, count):
    return sample(size, size), positions(size, count)


@pytest.mark.parametrize("source", CHAINS)
def test_chain(source):
    check_gather(source, call(19, 37), call(32, 8))


@pytest.mark.backends("interpreter")
@pytest.mark.parametrize("source", CHAINS)
def test_chain_under_random_loop_transforms(source):
    with environment(FUSEWIRE_RANDOM_TRANSFORM_SEED=CHAINS.index(source)):
        check_gather(source, call(19, 37), call(32, 8))


def test_embeddings_of_a_transformer():
    def embed(tokens, words, places):
        where = torch.arange(tokens.size(1), device=tokens.device)
        looked_up = torch.nn.functional.embedding(tokens, words, padding_idx=0)
        return looked_up * 8 + torch.nn.functional.embedding(where, places)

    calls = [(positions(50, 3, n), sample(50, 64), sample(20, 64, seed=1)) for n in (9, 17)]
    check(embed, *calls, exact=True, min_group_size=None)
