"""Results have eager's strides, for random layouts with static and then symbolic sizes."""

import random

import pytest
import torch
from pointwise_checks import check_together

from harness import check, sample

pytestmark = pytest.mark.backends("interpreter", "cuda")

# One for each way in which eager lays out a result.
OF_ONE = (
    "-a",
    "a * 2",
    "a == a",
    "torch.rsub(a, 1)",
    "torch.abs(a)",
    "torch.exp(a)",
    "torch.deg2rad(a)",
    "torch.nan_to_num(a)",
    "torch.clamp(a, 0.5)",
    "torch.pow(a, 2.0)",
    "torch.pow(2, a)",
    "torch.float_power(a, 2)",
    "torch.isnan(a)",
    "torch.isinf(a)",
    "torch.isfinite(a)",
    "torch.isposinf(a)",
    "torch.signbit(a)",
    "torch.logical_not(a)",
    "torch.special.ndtr(a)",
    "F.relu6(a)",
)
OF_ONE_FLOAT = (
    "F.logsigmoid(a)",
    "F.hardswish(a)",
    "F.gelu(a)",
    "F.threshold(a, 0.5, 2.0)",
    "torch.prelu(a, torch.ones(1, device=a.device))",
)
OF_SEVERAL = (
    "a + b",
    "b * a",
    "a < b",
    "torch.rsub(a, b)",
    "torch.logical_or(a, b)",
    "torch.float_power(a, b)",
    "torch.clamp(a, b, c)",
    "torch.addcmul(a, b, c)",
    "torch.where(c > 0, a, b)",
    "torch.where(c > 0, 1.5, b)",
    "a.masked_fill(b > 0, 1)",
)


def laid_out(rng, sizes, dtype):
    """A tensor of these sizes, which may be permuted, have gaps, or be expanded."""
    order = list(range(len(sizes)))
    arrangement = rng.choice(["contiguous", "channels_last", "permuted"])
    if arrangement == "channels_last":
        order = order[:1] + order[2:] + order[1:2]
    elif arrangement == "permuted":
        rng.shuffle(order)
    is_dense = rng.random() < 0.6
    strides, span = [0] * len(sizes), 1
    for dim in reversed(order):
        if sizes[dim] == 1 and rng.random() < 0.3:
            strides[dim] = rng.randrange(10)
        elif is_dense or rng.random() < 0.8:
            strides[dim] = span if is_dense else span * rng.choice([1, 2])
            span = strides[dim] * max(sizes[dim], 1)
    return sample(span, dtype=dtype).as_strided(sizes, strides)


def broadcast_from(rng, sizes):
    if rng.random() < 0.6:
        return sizes
    return [size if rng.random() < 0.6 else 1 for size in sizes[rng.randint(0, len(sizes)) :]]


def random_calls(seed, dtypes):
    """One layout at three sizes, so that they become symbols, then others of the same rank."""
    rng = random.Random(seed)
    rank = rng.randint(2, 5)

    def call(layout_seed, growth):
        rng = random.Random(layout_seed)
        sizes = rng.choices([0, 1, 2 + growth, 3 + growth], weights=[1, 8, 10, 10], k=rank)
        return tuple(laid_out(rng, broadcast_from(rng, sizes), dtype) for dtype in dtypes)

    first = rng.random()
    return [call(first, growth) for growth in range(3)] + [call(rng.random(), 0) for _ in range(4)]


@pytest.mark.parametrize("seed", range(20))
def test_one_operand(backend, seed):
    check_together(OF_ONE + OF_ONE_FLOAT, *random_calls(seed, [torch.float32]))


@pytest.mark.parametrize("seed", range(20, 30))
def test_one_integer_operand(backend, seed):
    check_together(OF_ONE, *random_calls(seed, [torch.int32]))


@pytest.mark.parametrize("seed", range(40))
def test_several_operands(backend, seed):
    dtypes = random.Random(seed).choices([torch.float32, torch.float64, torch.int32], k=3)
    check_together(OF_SEVERAL, *random_calls(seed, dtypes), signed_zeros=False)


@pytest.mark.parametrize("seed", range(10))
def test_glu(backend, seed):
    rng = random.Random(seed)
    check(
        "torch._C._nn.glu(a, 1)",
        *[(laid_out(rng, [3, size, 1, 2], torch.float32),) for size in (4, 6, 2)],
    )


def test_new_sizes_need_no_new_plan(backend):
    def call(rows, columns):
        return sample(rows, columns), sample(columns, rows, dtype=torch.int32).t(), sample(columns)

    sizes = [(2, 3), (4, 5), (6, 7), (9, 2), (3, 3), (2, 11), (5, 4)]
    source = f"({', '.join(OF_ONE + OF_ONE_FLOAT + OF_SEVERAL)})"
    report = check(source, *[call(*each) for each in sizes], signed_zeros=False)
    assert [activity.plans for activity in report.calls[3:]] == [0] * 4


@pytest.mark.parametrize("source", ["a + b", "torch.where(a > 0, a, b)", "a.masked_fill(b > 0, 1)"])
def test_mismatched_sizes_raise(backend, source):
    fitting, mismatched = (sample(3, 4), sample(4)), (sample(3, 4), sample(5))
    check_together([source], mismatched)
    check(source, fitting, (sample(3, 5), sample(5)), (sample(2, 6), sample(1)), fitting)
