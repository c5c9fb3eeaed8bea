"""Scatters among other operators, and on many threads."""

import pytest
import torch
from gather_checks import check_gather, positions

from harness import (
    Steps,
    check,
    deterministic_algorithms,
    environment,
    recording,
    sample,
    threads,
    whole_numbers,
)
from harness.scripting import prepare

# `a` has a row for each node, and `b` and `c` are the ends of the edges.
MESSAGES = [
    "a[b] * 2",
    "(a[b] - a[c]).abs() + a[0]",
    "a[b] * (a[b] * a[c]).sum(1, keepdim=True)",
    "a[b] - a[c].amax(1, keepdim=True)",
    "torch.cat([a[b][:, 2:], a[c][:, :2]], 1)",
    "torch.cat([a[b[:5]], a[b[5:]] * 2])",
    "a[c, :1] * a[b] + b[:, None]",
]
OTHERS = [
    "torch.zeros_like(a[:, 0]).index_add(0, c, (a[b] * a[c]).sum(1))",
    "a.index_add(0, c, a[b]).relu().index_add(0, b, a[c]) * 2",
    "y = a * 2\nreturn y.index_add(0, c, y[b]), y",
    "y = a[b] * 2\nreturn a.index_add(0, c, y), y",
    "(a @ a.t()).index_add(1, c, a[:, :1] * b)[b].sum(1)",
    "y = a[b]\nreturn a.index_add(0, c, y - y.amax(0))",
    "a.scatter_add(1, a.abs().long(), a - a.amax(1, keepdim=True))",
    "torch.zeros_like(a).scatter(1, a.argmax(1, keepdim=True), 1.0) * a",
    "a.index_add(0, a[b].argmax(1), a[c])",
    "torch.cat([a.index_add(0, c, a[b]), a])",
    "torch.zeros_like(a[0]).scatter_add(0, a[0].abs().long(), a.amax(0))",
]


def graph(nodes, edges, width, make=whole_numbers):
    return make(nodes, width), positions(nodes, edges), positions(nodes, edges, seed=1)


def aggregate(message):
    return f"torch.zeros_like(a).index_add(0, c, {message})"


@pytest.mark.parametrize("message", MESSAGES)
def test_no_tensor_is_stored_for_the_edges(message, backend):
    calls = graph(24, 50, 16), graph(41, 67, 21)
    report = check_gather(aggregate(message), *calls, signed_zeros=False)
    if "cat" not in message:  # One clears the destination.
        assert [call.kernel_launches for call in report.calls] == [2, 2]


@pytest.mark.parametrize("source", OTHERS)
def test_among_other_operators(source, backend):
    check_gather(
        source, graph(24, 50, 16), graph(41, 67, 21), signed_zeros=False, steps=Steps.EITHER
    )


@pytest.mark.parametrize("width", [2, 3, 12])
def test_costly_updates_of_many_short_rows(width, backend):
    source = "torch.zeros_like(a).scatter_add(2, b, (a.abs() ** 0.5 * 8).round())"
    calls = [
        (whole_numbers(n, 3, width + 1)[..., 1:], positions(width, n * 3 * width).view(n, 3, width))
        for n in (70, 2311, 1)
    ]
    with threads(2):
        check_gather(source, *calls, signed_zeros=False)


@pytest.mark.backends("interpreter", "simulated_gpu")
@pytest.mark.parametrize("source", OTHERS)
def test_under_random_loop_transforms(source, backend):
    with environment(FUSEWIRE_RANDOM_TRANSFORM_SEED=OTHERS.index(source)):
        check_gather(source, graph(24, 50, 16), signed_zeros=False, steps=Steps.EITHER)


# Each is large enough for threads, which take ranges, slices or batches of the destination.
LARGE = [
    (aggregate(MESSAGES[1]), (1001, 5003, 40)),
    (aggregate(MESSAGES[1]), (1001, 50_003, 3)),
    (aggregate(MESSAGES[2]), (1001, 5003, 40)),
    ("a[:, 0].index_add(0, c, a[b, 0])", (1001, 100_003, 1)),
    ("a.scatter_add(0, (c[:, None] + b[:70]) % a.size(0), a[b])", (101, 3001, 70)),
    ("a.t().index_add(1, c, a[b].t())", (101, 3001, 70)),
    ("a.long().index_put([c, b % 3], a[b, 0].long(), accumulate=True)", (2, 100_003, 5)),
]


@pytest.mark.backends("native", "cuda")
@pytest.mark.parametrize(("source", "shape"), LARGE)
def test_large(source, shape, backend):
    nodes, edges, width = shape
    with threads(5):
        check_gather(source, graph(*shape), graph(nodes + 7, edges + 1, width), signed_zeros=False)


@pytest.mark.parametrize(("source", "shape"), LARGE)
def test_the_bits_do_not_depend_on_the_threads(source, shape):
    arguments = graph(*shape, make=sample)
    with environment(FUSEWIRE_MIN_GROUP_SIZE=1):
        _, fused = prepare(source, arguments)
        fused(*arguments)
        expected = fused(*arguments)
    for count in (1, 2, 3, 7):
        with threads(count), recording() as activity:
            assert torch.equal(fused(*arguments), expected)
        assert (activity.fused_calls, activity.plans) == (1, 0)


@pytest.mark.backends("native", "cuda")
def test_deterministic_algorithms_are_honoured(backend):
    arguments = [each.to(backend.device) for each in graph(3, 20_000, 8, make=sample)]
    eager, fused = prepare(aggregate("a[b] * 1.5"), arguments)
    for _ in range(3):
        fused(*arguments)
    with deterministic_algorithms():
        with recording() as activity:
            results = [fused(*arguments) for _ in range(3)]
        expected = eager(*arguments)
    assert all(torch.equal(result, expected) for result in results)
    assert activity.fused_calls == 3
    assert ("aten::index_add" in activity.refusals) == (backend.device == "cuda")


@pytest.mark.backends("native", "cuda")
def test_an_accumulating_index_put_has_eagers_bits(backend):
    unfused = ["aten::index_put"] if backend.device == "cuda" else []
    call = graph(4, 20_000 if unfused else 200, 64, make=sample)
    check("a.index_put([c], a[b] * 1.5, accumulate=True)", call, unfused=unfused, exact=True)
