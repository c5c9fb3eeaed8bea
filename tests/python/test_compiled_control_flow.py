"""The bodies of `cond`, `map`, `scan`, `while_loop` and nested regions under `torch.compile`."""

import pytest
import torch
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops import map as map_rows

from harness import check_compiled, recording, sample

pytestmark = pytest.mark.backends("native", "cuda")


def gate(x):
    return (x * 2 + 1).sigmoid() * x


def branch(x, flag):
    return torch.cond(flag, gate, lambda x: x.cos() * x, (x,))


def loop(x):
    start = torch.zeros((), dtype=torch.int64, device=x.device)
    return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, gate(y)), (start, x))[1]


def scanned(x):
    return scan(lambda state, row: (gate(state + row), state * row + 1), x[0].clone(), x)


@pytest.mark.backends("native", "simulated_gpu", "cuda")
def test_only_the_branch_that_is_taken_runs(backend):
    calls = [(sample(5, 9), torch.tensor(flag)) for flag in (True, False, True)]
    report = check_compiled(branch, *calls)
    assert [(call.plans, call.kernel_launches) for call in report.calls] == [(1, 1), (1, 1), (0, 1)]


@pytest.mark.parametrize(
    ("function", "fewest_launches"),
    [
        (lambda x: branch(x, x[0, 0] > 0), 2),
        (lambda x: map_rows(lambda row, first: gate(row) * first, x, x.sum(0)), 8),
        (loop, 6),
        (scanned, 8),
    ],
    ids=["cond", "map", "while_loop", "scan"],
)
def test_bodies_fuse_forward_and_backward(function, fewest_launches, backend):
    with torch._dynamo.config.patch(capture_scalar_outputs=True):  # For the loop's gradient.
        report = check_compiled(function, (sample(4, 9).requires_grad_(),))
    assert report.errors == [None]
    assert report.calls[0].kernel_launches >= fewest_launches


@pytest.mark.parametrize("trains", [False, True])
def test_the_function_of_an_associative_scan_fuses(trains, backend):
    if torch.__version__ < "2.14" and backend.device != "cuda":
        pytest.skip("eager takes such a scan only on a GPU")

    def function(x):
        return associative_scan(lambda a, b: a + b + a * b, x, 1)

    x = (sample(3, 21) / 8).requires_grad_(trains)
    assert check_compiled(function, (x,)).errors == [None]


@pytest.mark.parametrize("trains", [False, True])
def test_a_repeated_region_compiles_once(trains, backend):
    region = torch.compiler.nested_compile_region(lambda x: gate(x))
    x = sample(4, 9).requires_grad_(trains)
    (call,) = check_compiled(lambda x: region(region(region(x))), (x,)).calls
    passes = 2 if trains else 1
    assert (call.groups, call.plans, call.fused_calls) == (passes, passes, 3 * passes)


def test_nested_bodies_with_symbolic_sizes(backend):
    def outer(x):
        def inner(y):
            return gate(y[1:]).sum(0) / y.shape[0]

        def wide(y):
            return torch.cond(y.sum() > 0, inner, lambda y: y.amax(0) * 2, (y,))

        return torch.cond(x.shape[1] > 8, wide, lambda y: y.sum(0) + 1, (x,))

    calls = [(sample(4, 9).abs(),), (-sample(5, 11).abs(),), (sample(6, 7),)]
    report = check_compiled(outer, *calls, dynamic=True)
    assert report.errors == [None] * 3
    assert all(call.kernel_launches for call in report.calls)


@pytest.mark.backends("native")
def test_an_error_in_a_body_keeps_its_type():
    def gather(x, indices, flag):
        return torch.cond(flag, lambda: gate(x[indices]), lambda: x[:2] * 2)

    x, good, bad = sample(4, 9), torch.tensor([0, 3]), torch.tensor([0, 4])
    yes, no = torch.tensor(True), torch.tensor(False)
    report = check_compiled(gather, (x, good, yes), (x, bad, no), (x, bad, yes))
    assert [type(error) for error in report.errors] == [type(None), type(None), IndexError]


def converges(x):
    def step(y, count):
        return (y + x / y) / 2, count + 1

    start = (x + 1, torch.zeros((), dtype=torch.int64))
    return torch.while_loop(lambda y, count: (y * y - x).abs().max() > 1e-3, step, start)


def nested_loops(x):
    return scan(lambda state, row: (loop(state + row), gate(row)), x[0].clone(), x, reverse=True)


@pytest.mark.backends("native")
@pytest.mark.parametrize(
    "function",
    [loop, scanned, converges, nested_loops, lambda x: map_rows(torch.mul, x, x.sum(0)) + 1],
)
def test_a_loop_is_part_of_the_plan_around_it(function, backend):
    calls = [(sample(rows, 9, seed=rows).abs() + 1,) for rows in (4, 7, 5)]
    report = check_compiled(function, *calls, dynamic=True)
    assert [call.fused_calls for call in report.calls] == [1, 1, 1]
    assert report.calls[-1].plans == 0


@pytest.mark.backends("native")
def test_a_loop_with_no_turn_gives_copies(backend):
    def shrink(x):
        return torch.while_loop(lambda y: y.sum() > 1, lambda y: (gate(y) / 4,), (x,))

    check_compiled(shrink, (sample(9).abs() + 1,), (-sample(9).abs(),), (sample(9).abs() + 1,))


def factor(x):
    torch.ops.aten._print("factoring")
    return gate(torch.linalg.cholesky(torch.diag(x)).sum(0)) + 1


@pytest.mark.backends("native")
@pytest.mark.parametrize("trains", [False, True])
def test_a_region_keeps_its_effects(trains, backend, capfd):
    inner = torch.compiler.nested_compile_region(lambda x: factor(x))
    outer = torch.compiler.nested_compile_region(lambda x: inner(inner(x)) * 2)
    x = (sample(5).abs() + 1).requires_grad_(trains)
    torch.compiler.reset()
    compiled = torch.compile(lambda x: outer(outer(x)), backend="fusewire", fullgraph=True)
    with recording() as activity:
        actual = compiled(x)
    assert capfd.readouterr().out == "factoring\n" * 4
    assert activity.kernel_launches > 0

    expected = factor(factor(factor(factor(x)) * 2)) * 2
    torch.testing.assert_close(actual, expected)
    if trains:
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (actual, expected)))
    with pytest.raises(torch.linalg.LinAlgError):
        compiled(-x)


@pytest.mark.backends("native")
def test_a_branch_keeps_its_effects(backend, capfd):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: torch.cond(x[0] > 0, factor, gate, (x,)), backend="fusewire")
    x = sample(5).abs() + 1
    with pytest.warns(UserWarning, match="a body of its cond has a side effect"):
        actual = compiled(x)
    assert capfd.readouterr().out == "factoring\n"
    torch.testing.assert_close(actual, factor(x))
    with pytest.raises(torch.linalg.LinAlgError):
        compiled(torch.tensor([1.0, -1, 1, 1, 1]))
