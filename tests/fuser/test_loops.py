"""A loop whose body passes over tensors stays a loop of the plan."""

import textwrap

import pytest
import torch
from torch import Tensor, nn

import fusewire
from harness import (
    Steps,
    check,
    fresh,
    output_of,
    run_python,
    sample,
    scripted_copy,
    threads,
    whole_numbers,
)

pytestmark = [
    pytest.mark.backends("native", "simulated_gpu", "cuda"),
    pytest.mark.usefixtures("backend"),
]

LOOP = "prim::Loop"


def assert_one_plan_each(report):
    assert all((call.fused_calls, call.fallback_calls) == (1, 0) for call in report.calls)


def relax(x, steps: int):
    for _ in range(steps):
        x = x + 0.1 * (torch.tanh(x.roll(1, 1) - x) - x * x * x)
    return x


@pytest.mark.backends("native", "interpreter", "simulated_gpu", "cuda")
def test_any_count_of_turns():
    counts = [11, 0, 3, 8, 19, 43, 5, 16, -2]
    report = check(relax, *((sample(3, 17), count) for count in counts))
    assert_one_plan_each(report)
    # TorchScript makes two loops of it, each of which may have no turn.
    assert [call.plans for call in report.calls[4:]] == [0] * 5


def running_sums(rows, state):
    states: list[Tensor] = []
    for i in range(rows.size(0)):
        state = torch.tanh(state * 0.5 + rows[i])
        states.append(state)
    return states, state


@pytest.mark.backends("native", "interpreter", "simulated_gpu", "cuda")
def test_each_turn_appends_a_tensor_of_its_own():
    calls = [(sample(length, 2, 5), sample(2, 5, seed=1)) for length in (11, 20, 3, 29)]
    report = check(running_sums, *calls)
    assert_one_plan_each(report)
    assert [report.calls[0].plans, report.calls[-1].plans] == [1, 0]


def written_after_the_loop(x, count: int):
    items = [x * 2]
    while len(items) < count:
        x = x.sin() + 1
        items += [x]
    x.mul_(3)
    items.append(x + 1)
    return items


def test_the_last_item_is_the_result_of_the_loop():
    check(written_after_the_loop, (sample(7), 5), (sample(7), 9))


def appends_to_arguments(x, first: list[Tensor], second: list[float], count: int):
    i = 0
    while i < count:
        x = x * 0.5 + len(first)
        first.append(x[i % 3])
        first.append(x.neg())
        second.append(float(x.max()))
        i += 1
    return x


def passes_its_lists(x, count: int):
    first, second = [x], [0.5]
    first.reverse()  # No group has this, so the lists come from outside.
    second.reverse()
    return appends_to_arguments(x, first, second, count), first, second


def test_lists_from_outside_get_views_and_numbers():
    calls = [(sample(3, 4), count) for count in (4, 7)]
    assert_one_plan_each(check(passes_its_lists, *calls, unfused=["aten::reverse"]))


def newton(a, tolerance: float):
    x = a + 1
    error = 1.0
    turns = 0
    while error > tolerance and turns < 50:
        following = (x + a / x) / 2
        error = float((following - x).abs().max())
        x = following
        turns += 1
    return x, turns


@pytest.mark.backends("native", "interpreter", "cuda")
def test_an_exit_that_depends_on_data():
    squares = sample(33).abs() + 1
    report = check(newton, (squares, 1e-3), (squares * 1000, 1e-3), (squares, -1.0))
    assert_one_plan_each(report)
    assert [call.plans for call in report.calls] == [1, 0, 0]


def halve_until_small(x):
    for _ in range(100):
        x = x * 0.5
        if bool(x.abs().max() < 0.01):
            break
    return x


def test_a_break_at_the_end_of_a_turn():
    assert_one_plan_each(check(halve_until_small, (sample(9),), (sample(9) * 1e4,), exact=True))


def shrink(x):
    while bool(x.norm() > 1):
        x = x * 0.5 - 0.01
    return x


def test_a_loop_that_data_keeps_from_starting_gives_its_own_input():
    large, small = (sample(9) * 10,), (sample(9) * 1e-3,)
    report = check(shrink, large, small, large, small, unfused=[LOOP, "aten::Bool"])
    assert [call.fallback_calls for call in report.calls] == [0, 1, 0, 1]


def writes_an_item_later(x, y):
    items = [y * 2]
    while bool(x.norm() > 1):
        x = x * 0.5
    items[-1].mul_(2)
    return items, (x.neg(), y)


def test_the_call_that_aten_repeats_keeps_its_writes():
    calls = [(sample(9) * scale, sample(3)) for scale in (10, 1e-3)]
    check(writes_an_item_later, *calls, unfused=[LOOP, "aten::Bool"])


def last_row(x, count: int):
    rows, row = [x[0]], x[0]
    while len(rows) < count:
        row = (x * count)[len(rows)]
        rows += [row, row]
    return rows, row


def test_a_view_is_one_object_within_its_turn():
    assert_one_plan_each(check(last_row, (sample(9, 3), 6)))


def lstm_steps(inputs, state: tuple[Tensor, Tensor], weight):
    for i in range(inputs.size(0)):
        hidden, memory = state
        gates = (inputs[i] + hidden @ weight).chunk(2, 1)
        memory = memory * gates[0].sigmoid() + gates[1].tanh()
        state = (memory.tanh(), memory)
    return state


def test_a_tuple_is_carried():
    state = (sample(3, 24, seed=1), sample(3, 24, seed=2))
    calls = [(sample(n, 3, 48), state, sample(24, 48, seed=3) / 5) for n in (9, 2)]
    assert_one_plan_each(check(lstm_steps, *calls, steps=Steps.CONTRACTION))


def nested(x, outer: int, inner: int):
    found: list[Tensor] = []
    i = 0
    while i < outer:
        y = x + i
        j = 0
        while j < inner + i:
            y = y * 2 - j + len(found)
            found.append(y)
            j += 1
        x = y % 7 + x
        i += 1
    return x, found


@pytest.mark.backends("native", "interpreter", "cuda")
def test_nested_loops():
    x = whole_numbers(5, dtype=torch.int64)
    assert_one_plan_each(check(nested, (x, 3, 2), (x, 4, 1), (x, 1, 5), exact=True))


def with_invariants(x, a, b, count: int):
    while count > 0:
        x = torch.tanh(x @ (a @ b).softmax(1))
        count -= 1
    return x


def test_work_that_is_the_same_in_each_turn_is_done_once(backend):
    operands = sample(24, 24), sample(24, 24, seed=1), sample(24, 24, seed=2)
    report = check(with_invariants, (*operands, 2), (*operands, 12), steps=Steps.CONTRACTION)
    few, many = (call.kernel_launches + call.library_calls for call in report.calls)
    steps_in_a_turn = 1 if backend.name == "native" else 2
    assert many - few <= 10 * steps_in_a_turn


def counts_in_tensors(x):
    total = x.new_zeros([])
    count = torch.zeros([], dtype=torch.int32)
    while bool(count < 5):
        total = total + (x * count).sum()
        count = count + 1
    return total, count


def test_single_numbers_in_tensors():
    assert_one_plan_each(check(counts_in_tensors, (whole_numbers(9),), exact=True))


def accumulates(rows):
    total, count = torch.zeros_like(rows[0]), rows.new_zeros([])
    tail = total[1:]
    for i in range(rows.size(0)):
        total += rows[i] * tail[0].cos()
        total.mul_(0.5)
        count += rows[i].max()
    return total, tail, count


def test_a_tensor_of_the_plan_is_written_in_each_turn():
    assert_one_plan_each(check(accumulates, (sample(11, 7),), (sample(20, 7),)))


def test_a_refused_loop_leaves_no_writes_behind():
    source = """
        total, grown = a * 2, a
        while b > 0:
            total += 1
            grown, b = torch.cat([grown, total]), b - 1
        return total, grown
        """
    check(source, (sample(3), 3), unfused=[LOOP], exact=True)


def noisy(x, count: int):
    while count > 0:
        x = x * 0.5 + torch.randn_like(x) * torch.rand([3], device=x.device)[1]
        count -= 1
    return x


def test_each_turn_draws_eagers_numbers():
    assert_one_plan_each(check(noisy, (sample(20), 4), (sample(20), 7), steps=Steps.LIBRARY))


def walks(table, position, count: int):
    while count > 0:
        position = table[position] + 1
        count -= 1
    return position


@pytest.mark.backends("native")
def test_a_check_that_fails_in_a_later_turn_raises_eagers_error():
    table, start = torch.arange(6), torch.tensor([0, 1])
    check(walks, (table, start, 3), (table, start, 9), (table, start, 4))


def takes_rows(x, count: int):
    total = x[0] * 0
    i = 0
    while i < count:
        total = total * 2 + x[i]
        i += 1
    return total


def test_an_index_that_runs_out_of_range_raises_eagers_error():
    report = check(takes_rows, (sample(4, 3), 4), (sample(4, 3), 5), (sample(4, 3), 3))
    assert report.calls[-1].fallback_calls == 0


REFUSED_BODIES = {
    "a write to a row of an input": "a[i] = (x * 2).sin()",
    "growing sizes": "x = torch.cat([x, x * 2 + 1])",
    "a changing dtype": "x = (x * 2 + 1).double()",
    "a changing layout": "x = (x.expand([2, -1])[:, :1] * 2 + 1)[0].expand([3])",
    "a growing slice": "x = x * 2 + a[: i + 1].sum(0)",
    "a branch": "x = (x * 2).sin() if i % 2 == 0 else (x + 1).cos()",
    "a tensor of the turn before": "y, x = x, y * 2 + x",
    "an item of the turn before": "found.append(x); x = x * 2 + 1",
    "one view in each turn": "x = x * 2 + 1; found.append(y)",
    "an earlier item": "x = found[-1] * 2 + 1; found.append(x)",
    "a write to an input": "x += x.sin() * 2",
    "a write to an item": "x = x * 2 + 1; found.append(x); x.neg_()",
    "a place in a storage": "x = x.as_strided([3], [1], 0) * 2 + 1",
}


@pytest.mark.parametrize("body", REFUSED_BODIES.values(), ids=REFUSED_BODIES)
def test_a_loop_that_no_plan_can_hold_has_groups_in_its_body(body):
    lines = [
        "x, y, found, i = a[0], a[1], [a[2]], 0",
        "while i < b:",
        *(f"    {statement}" for statement in (*body.split("; "), "i += 1")),
        "return x, y, found",
    ]
    calls = [(sample(4, 3), count) for count in (3, 3, 1, 4)]
    report = check("\n".join(lines), *calls, unfused=[LOOP, "aten::select"])
    assert report.calls[-1].kernel_launches >= 3


def test_gradients_flow_through_the_groups_of_a_body():
    report = check(relax, (sample(3, 17).requires_grad_(), 3), unfused=[LOOP])
    assert report.calls[0].kernel_launches >= 6


def test_a_loop_without_gradients_feeds_an_operator_with_them():
    source = """
        while c > 0:
            a, c = a.sin() * 2, c - 1
        return (a * b).tanh() * float(a.max())
        """
    check(source, (sample(9), sample(9, seed=1).requires_grad_(), 3))


@pytest.mark.backends("native")
def test_threads_share_each_turn():
    with threads(2):
        assert_one_plan_each(check(relax, (sample(256, 512), 21)))


def layers(rows, state, weights):
    states: list[Tensor] = []
    for i in range(rows.size(0)):
        state = state + rows[i]
        state = (((state @ weights).tanh() @ weights).softmax(1) @ weights).sin() @ weights
        states.append(state * 2)
    return (state @ weights @ weights).tanh() @ weights, states


@pytest.mark.backends("simulated_gpu", "cuda")
def test_turns_replay_a_graph_with_their_own_offsets(backend):
    state, weights = sample(4, 64, seed=1), sample(64, 64, seed=2) / 8
    calls = [(sample(n, 4, 64), state, weights) for n in (7, 6, 5, 6, 7, 5, 6, 7)]
    report = check(layers, *calls, steps=Steps.CONTRACTION)
    assert_one_plan_each(report)
    assert report.calls[-1].graph_launches >= (7 if backend.device == "cuda" else 0)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell = nn.Embedding(30, 16), nn.GRUCell(16, 16)
        self.score = nn.Linear(16, 30)

    def forward(self, state: Tensor) -> Tensor:
        token = torch.zeros(state.size(0), dtype=torch.long, device=state.device)
        tokens: list[Tensor] = []
        while len(tokens) < 12 and not bool((token == 1).all()):
            state = self.cell(self.embed(token), state)
            token = self.score(state).argmax(-1)
            tokens.append(token)
        return torch.stack(tokens)


@torch.no_grad()
def test_a_decoder_is_one_plan_up_to_its_last_join(backend):
    torch.manual_seed(0)
    module = Decoder().to(backend.device)
    calls = [(sample(4, 16, seed=seed),) for seed in range(3)]
    report = check(scripted_copy(module), *calls, reference=module, unfused=["aten::stack"])
    assert_one_plan_each(report)


@pytest.mark.backends("native")
def test_explain_shows_the_kernels_of_a_loop():
    assert "tanh" in str(fusewire.explain(fresh(relax), sample(3, 17), 3))


@pytest.mark.backends("native")
def test_ctrl_c_ends_a_loop():
    program = textwrap.dedent("""
        import os, signal, threading, torch, fusewire

        unit = torch.jit.CompilationUnit('''
        def spin(x, limit: float):
            while bool(x.sum() < limit):
                x = (x + 1).clamp(max=3)
            return x
        ''')
        for _ in range(3):
            unit.spin(torch.zeros(4), 5.0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            try:
                unit.spin(torch.zeros(4), 100.0)
            finally:
                str(unit)
        except KeyboardInterrupt:
            print("interrupted")
        """)
    assert output_of(run_python(program)).strip() == "interrupted"
