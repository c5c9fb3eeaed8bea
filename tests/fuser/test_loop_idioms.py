"""Loops that write rows, take the items of `unbind`, or break in the midst of a turn."""

import pytest
import torch
from torch import Tensor

from harness import check, sample, stock
from harness.checking import Anything

pytestmark = [
    pytest.mark.backends("native", "simulated_gpu", "cuda"),
    pytest.mark.usefixtures("backend"),
]

LOOP = "prim::Loop"


def check_one_plan(function, *calls, **options):
    """No call goes to ATen, and the last needs no new plan."""
    report = check(function, *calls, **options)
    assert all((call.fused_calls, call.fallback_calls) == (1, 0) for call in report.calls)
    assert report.calls[-1].plans == 0


def sequences(*row):
    """TorchScript makes a loop of eight steps a turn, and one for the rest."""
    return [(sample(length, *row), sample(*row, seed=1)) for length in (11, 20, 29)]


def fills_rows(x, state):
    out = torch.empty_like(x)
    for i in range(x.size(0)):
        state = torch.tanh(state + x[i])
        out[i] = state
    return out, state


def fills_columns(x, state):
    out = torch.ones(state.size(0), x.size(0) + 1, state.size(1), device=x.device)
    for i in range(x.size(0)):
        state = torch.tanh(state + x[i])
        out[:, i] += state
    return out * 2, out


def filters(x, state):
    out = torch.zeros_like(x)
    out[0] = state
    for i in range(1, x.size(0)):
        out[i] = out[i - 1] * 0.5 + x[i]
    return out


@pytest.mark.backends("native", "interpreter", "simulated_gpu", "cuda")
@pytest.mark.parametrize("function", [fills_rows, fills_columns, filters])
def test_each_turn_writes_a_row(function):
    check_one_plan(function, *sequences(3, 5))


def test_large_rows_that_are_not_contiguous_are_left_to_aten():
    report = check(fills_columns, (sample(2, 2, 9000), sample(2, 9000)), unfused=[LOOP])
    assert "large rows" in report.unfused[LOOP]


def test_what_was_read_of_a_row_keeps_its_value():
    source = """
        out, i = a * 2, 0
        old = out[0] + 0
        while i < b:
            old, i = out[0].clone(), i + 1
            out[0] = old + 1
        between = out.clone()
        while i > 0:
            i -= 1
            out[i % 3] = between[0] + out.sum(0)
        out[0] = old
        return out, between
        """
    check_one_plan(source, (sample(3, 200), 2), (sample(3, 200), 4))


def test_a_row_out_of_range_raises_eagers_error():
    source = """
        out, i = a * 2, 0
        while i < b:
            out[i], i = a[0].sin() * i, i + 1
        return out
        """
    check(source, (sample(3, 4), 3), (sample(3, 4), 4))


def layer(x, state):
    inputs = x.unbind(0)
    outputs: list[Tensor] = []
    for i in range(len(inputs)):
        state = torch.tanh(state + inputs[i])
        outputs += [state]
    return outputs, state


def iterates(x, state):
    for step in x.unbind(-3):
        state = torch.tanh(state + step)
    return state


@pytest.mark.parametrize("function", [layer, iterates])
def test_the_items_of_unbind(function):
    check_one_plan(function, *sequences(3, 5), (sample(301, 3, 5), sample(3, 5)))


def test_aten_makes_the_list_for_a_loop_that_is_refused():
    x, state = sequences(3, 5)[0]
    for call in ((x, state.clone().requires_grad_()), (x.clone().requires_grad_(), state)):
        check(iterates, call, unfused=[LOOP, "aten::unbind", "aten::__getitem__", "aten::len"])


def solves(x, limit: int):
    turns = 0
    for _ in range(limit):
        following = x.cos()
        if bool((following - x).abs().max() < 1e-2):
            break
        x = following
        turns += 1
    return x, turns


def decodes(x, limit: int):
    found: list[Tensor] = []
    out = torch.zeros(40, x.size(0), device=x.device)
    for i in range(limit):
        x = x * 0.7
        token = x.argmax()
        if bool(x.max() < 1e-2):
            found.append(token)
            break
        out[i] = x.sin()
        found.append(token * 2)
    return found, out, len(found)


def stops_twice(x, limit: int):
    for _ in range(limit):
        half = x * 0.5
        if bool(half.abs().max() < 1e-3):
            break
        x = half.sin()
        if bool(x.min() > -1e-2):
            break
        x = x * 1.1
    return x


@pytest.mark.backends("native", "interpreter", "simulated_gpu", "cuda")
@pytest.mark.parametrize("function", [solves, decodes, stops_twice])
def test_a_break_in_the_midst_of_a_turn(function):
    check_one_plan(function, *((sample(9), limit) for limit in (40, 3, 1, 30)))


def test_a_break_in_the_first_turn_gives_the_loops_own_input():
    report = check(solves, (sample(9), 40), (torch.full([9], 0.739), 40), unfused=[LOOP])
    assert [call.fallback_calls for call in report.calls] == [0, 1]


def test_a_loop_is_refused_if_its_result_is_an_item_of_the_turn_before():
    source = """
        found = [a]
        while True:
            if bool(a.abs().max() < 0.1):
                break
            a = (a * 0.5).sin()
            found.append(a)
        return a, found
        """
    check(source, (sample(9),), unfused=[LOOP, "aten::Bool"])


def test_an_index_that_a_break_guards_may_be_out_of_range():
    source = """
        while True:
            if bool(b.max() >= a.size(0)):
                break
            b = a[b] + 1
        return b * 2
        """
    check(source, (torch.arange(6), torch.tensor([0, 1])), unfused=Anything(), may_deoptimize=True)


@pytest.mark.parametrize(
    "body",
    [
        "if i == 2:\n        break\n    total += a",
        "j = 0\n    while j < b:\n        total.view(-1).add_(1)\n        j += 1\n    total *= 2",
    ],
    ids=["after a break", "in an inner loop"],
)
def test_a_write_at_the_very_start_of_a_branch_or_a_loop(body):
    source = f"total, i = a * 2, 0\nwhile i < b:\n    {body}\n    i += 1\nreturn total"
    check(source, (sample(6, 4), 5), (sample(6, 4), 3), unfused=Anything())


def test_a_check_stays_behind_the_guard_of_its_turn():
    def looks_up(table, ids, count: int):
        x = table[0] * 2
        while count > 0:
            if bool((ids >= table.size(0)).any()):
                raise ValueError("no such id")
            x, count = torch.tanh(x + table.index_select(0, ids).sum(0)), count - 1
        return x

    calls = [(sample(5, 3), torch.tensor([0, last]), 2) for last in (4, 5, 3)]
    check(looks_up, *calls, reference=stock(looks_up))


@pytest.mark.parametrize(
    "source",
    [
        "a[b[0]] = c[:1]\nt = a.clone()\nfor i in range(c.size(0)):\n    t[i] = c[i] * 2",
        "t = c.new_zeros(4, 3)\nfor i in range(b.size(0)):\n    t = a.index_copy(0, b[i], c[:1])",
    ],
    ids=["before the loop", "in each turn"],
)
def test_a_scatter_that_a_loop_parts_from_its_write_is_not_in_place(source):
    call = sample(4, 3), torch.tensor([[0], [1], [2]]), sample(3, 3, seed=1)
    check(f"{source}\na.copy_(t)\nreturn c + 1", call, unfused=Anything())


@pytest.mark.parametrize("change", ["y.t_()", "y.unsqueeze_(0)\n    h = torch.cat([h, h])"])
def test_an_in_place_view_happens_in_each_turn(change):
    source = f"y, h = a * 2, a + 1\nfor _ in range(c):\n    y += b\n    {change}\nreturn y, h"
    check(source, (sample(3, 3), sample(3, 3, seed=1), 3), unfused=Anything())


def test_a_carried_integer_wraps():
    def hashes(x, count: int):
        k = 1
        for _ in range(count):
            x, k = x + (k * 3 + 1) % 3, k * 3 + 1
        return x, k

    check(hashes, (sample(3), 5), (sample(3), 60), reference=stock(hashes), unfused=Anything())
