"""Long graphs and high ranks. tools/bench --sweep nodes shows how long they take to compile."""

import itertools

import pytest
import torch

from harness import check, recording, sample

pytestmark = pytest.mark.backends("native", "cuda")


@pytest.mark.parametrize(
    "lines",
    [["a = a * b", "a = a + 1", "a = a ^ b"], ["c = a * b", "d = a ^ b", "a = c + d"]],
    ids=["chain", "diamonds"],
)
def test_five_thousand_nodes(backend, lines):
    source = "\n".join([*lines * 1667, "return a"])
    a, b = sample(37, dtype=torch.int32), sample(37, dtype=torch.int32, seed=1)
    report = check(source, (a, b), exact=True)
    assert report.calls[0].kernel_launches < 100


@pytest.mark.parametrize("rank", [12, 24, 64])
def test_high_ranks(backend, rank):
    def call_with(last):
        a = sample(*[2] * 9, last).permute(3, 1, 4, 0, 5, 9, 2, 6, 8, 7)
        return a[(..., *[None] * (rank - 10))], sample(1, 2, *[1] * (rank - 2))

    source = "(a * b + 1).sum([0, 3], True).transpose(0, -1).relu()"
    check(source, call_with(3), call_with(5), call_with(7))


@pytest.mark.backends("native")  # Eager's GPU kernels take no more either.
def test_past_the_highest_rank_aten_runs(backend):
    x = sample(*[1] * 64, 3)
    report = check("a * 2 + 1", (x,), unfused=["aten::add", "aten::mul"], must_fuse=False)
    assert "dimensions" in report.unfused["aten::mul"]


@pytest.mark.backends("interpreter")
def test_past_the_most_plans_aten_runs(backend):
    fused = torch.jit.CompilationUnit("def f(x, y):\n    return x * 2 + y\n").f
    with recording() as activity:
        for ranks in itertools.product(range(1, 15), repeat=2):
            x, y = (torch.ones([1] * rank) for rank in ranks)
            assert torch.equal(fused(x, y), x * 2 + y)
    assert activity.plans == 128
    assert activity.fallback_calls == 14 * 14 - 1 - 128
    assert "it has too many plans" in activity.refusals.values()
