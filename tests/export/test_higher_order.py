"""Control flow, wrappers, and operators of other libraries."""

import re
import signal

import pytest
import torch
from exporting import Function, check, compare, edited, graph_of, load, on_device, save
from torch import Tensor, nn
from torch._higher_order_ops import associative_scan, scan, while_loop
from torch._higher_order_ops import map as map_rows
from torch.export import Dim
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import fusewire
from harness import output_of, recording, run_python, sample

pytestmark = pytest.mark.backends("native", "cuda")
both_forms = pytest.mark.parametrize("decomposed", [False, True], ids=["whole", "decomposed"])
ROWS = ({0: Dim("rows")},)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        def by_size(x):
            return torch.cond(x.shape[0] > 4, lambda x: x.sin() + 1, lambda x: x.cos() - 1, (x,))

        return torch.cond(x.sum() > 0, lambda x: self.linear(x).relu(), by_size, (x,))


def test_cond_on_data_and_on_sizes(backend):
    others = [(-sample(3, 8).abs(),), (-sample(6, 8).abs(),)]
    check(Branches(), sample(5, 8).abs(), dynamic_shapes=ROWS, others=others)


def test_while_loop(backend):
    def function(x, count):
        def step(done, y):
            return done + 1, (y + x).tanh() * x.shape[0]

        return while_loop(lambda done, y: done < count, step, (torch.tensor(0), x * 2 + 1))

    others = [(sample(6, 3), torch.tensor(0)), (sample(2, 3), torch.tensor(1))]
    check(function, sample(4, 3), torch.tensor(3), dynamic_shapes=(*ROWS, None), others=others)


def test_a_signal_ends_an_endless_loop():
    def function(x):
        return while_loop(lambda y: y.sum() > 0, lambda y: (y.abs() + 1,), (x,))

    def interrupt(*_):
        raise KeyboardInterrupt

    model = load(save(function, (torch.ones(3),)))
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            model(torch.ones(3))
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_map(backend):
    def function(x, y):
        return map_rows(lambda row, y: (row.sin() * y, (row + y).sum()), x, y)

    args = (sample(4, 3), sample(3))
    model = check(function, *args, dynamic_shapes=(*ROWS, None), others=[(sample(1, 3), args[1])])
    results = model(*on_device((sample(0, 3), args[1])))
    assert [each.shape for each in results] == [(0, 3), (0,)]


@both_forms
def test_scan(backend, decomposed):
    def function(x, gain):
        def step(total, row):
            return total * gain + row, (total - row).exp()

        return scan(step, torch.zeros(3), x, reverse=True)

    model = check(function, sample(4, 3), sample(3), decomposed=decomposed)
    assert compare(model, function, sample(4, 3, seed=1), sample(3)).plans == 0


def recurs(gains, x, mode="pointwise"):
    def combine(earlier, later):
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    return associative_scan(combine, (gains.sigmoid(), x), 1, reverse=True, combine_mode=mode)


@pytest.mark.skipif(torch.__version__ < "2.14", reason="it exports such a scan only on a GPU")
def test_associative_scan(backend):
    def stepwise(gains, x):
        total, product, results = 0, 1, []
        for gain, item in zip(gains.sigmoid().flip(1).T, x.flip(1).T, strict=True):
            total, product = total * gain + item, product * gain
            results.insert(0, torch.stack([product, total]))
        return tuple(torch.stack(results, 2))

    calls = [(sample(3, n), sample(3, n, seed=1)) for n in (6, 2, 77, 1)]
    model = load(save(lambda a, b: recurs(a, b), calls[0], dynamic_shapes=({1: Dim.AUTO},) * 2))
    for call in calls:
        compare(model, stepwise, *call)

    # This mode calls `vmap`.
    program = torch.export.export(Function(lambda a, b: recurs(a, b, "generic")), calls[0])
    compare(fusewire.load(program, backend.device), stepwise, *calls[0])


class Flexible(nn.Module):
    def __init__(self):
        super().__init__()
        self.slopes = nn.Buffer(sample(4).abs() / 8)
        self.blocks = create_block_mask(
            lambda b, h, q, k: (q >= k) & (q - k < 9), 1, 1, 70, 70, "cpu"
        )

    def forward(self, x):
        def modify(score, _batch, head, query, key):
            return score + self.slopes[head] * (key - query)

        return flex_attention(x, x[:, :2], x[:, 2:], modify, self.blocks, enable_gqa=True) * 2


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention(backend):
    module, x = Flexible(), sample(2, 4, 70, 16)
    program = torch.export.export(module, (x,), dynamic_shapes=({0: Dim.DYNAMIC},))
    model = fusewire.load(program, backend.device)
    compare(model, module, sample(3, 4, 70, 16))
    activity = compare(model, module, x)
    torch.testing.assert_close(program.module()(x), module(x))
    if backend.device == "cpu":
        assert not activity.refusals
        assert "attention" in str(fusewire.explain(model, x))


@pytest.mark.backends("native")
@both_forms
def test_autocast(backend, decomposed):
    def function(x):
        with torch.autocast("cpu", torch.bfloat16):
            low = x @ x.t() + torch.eye(4) @ torch.ones(4, 4)
            with torch.autocast("cpu", enabled=False):
                high = x @ x.t() * 2
            return low, high, x @ x.t()

    check(function, torch.arange(12.0).view(4, 3), decomposed=decomposed)
    assert not torch.is_autocast_enabled("cpu")


def test_wrappers_that_change_nothing_leave_one_kernel(backend):
    def function(x):
        y = x.sin()
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            y = y.float() * 2
        return y.cos()

    assert compare(check(function, sample(37)), function, sample(37)).kernel_launches == 1


@torch.library.custom_op("exported::accumulate", mutates_args=("total", "parts"))
def accumulate(total: Tensor, parts: list[Tensor], gain: float, axes: list[int]) -> Tensor:
    total.add_(gain * len(axes))
    for part in parts:
        part.mul_(gain)
    return total * 2


accumulate.register_fake(lambda total, parts, gain, axes: torch.empty_like(total))


def accumulates(x):
    y, z = x.sin() + 1, x.cos() * 2
    before = y * 3
    doubled = accumulate(y[1], [z[:2], x], 2, [])
    return before, doubled + 1, y, z


@both_forms
def test_an_operator_that_writes_to_views_and_inputs(backend, decomposed):
    check(accumulates, sample(4, 3), decomposed=decomposed)


class Totals(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.zeros(4, 3))

    def forward(self, x):
        local = x.sin() + self.total
        first = accumulate(self.total[1], [local], 2, [0])
        return accumulate(self.total, [x], 3, [0]) * first + local


def test_such_an_operator_gets_no_copy_where_it_needs_none(backend):
    module, x = Totals(), sample(4, 3)
    model = check(module, x, decomposed=True, others=[(x,)])
    assert not re.search(
        "clone|copy", fusewire.explain(model, on_device(x)).details().partition("Group")[0]
    )


def test_such_an_operator_gets_a_copy_where_the_old_value_is_used(backend):
    def return_the_old_value(program):
        graph_of(program)["outputs"][0] = {"as_tensor": {"name": "mul"}}

    def function(x):
        y = x.sin() * 2
        return accumulate(y, [], 2, [0]), y

    model = load(edited(save(function, (sample(3),), decomposed=True), return_the_old_value))
    old = sample(3).sin() * 2
    torch.testing.assert_close(model(on_device(sample(3))), (old, old + 2), check_device=False)


def test_the_first_form_of_auto_functionalized(backend):
    def function(x):
        y = x.sin() + 1
        return accumulate(y, [x], 2, [0]) + y

    with torch._export.config.patch(enable_auto_functionalized_v2_for_export=False):
        contents = save(function, (sample(4, 3),), decomposed=True)
    assert b'auto_functionalized"' in contents
    compare(load(contents), function, sample(4, 3))


@torch.library.custom_op("exported::stacked", mutates_args=())
def stacked(x: Tensor) -> list[Tensor]:
    return [torch.cat([x, x]), x + 1]


stacked.register_fake(lambda x: [torch.cat([x, x]), torch.empty_like(x)])


@pytest.mark.backends("native")
def test_an_operator_of_another_library_is_a_step(backend):
    def function(x):
        twice, same = stacked(x.sin() + 1)
        return twice.relu() * 2, same - x

    model = load(save(function, (sample(4, 3),), dynamic_shapes=ROWS))
    for rows in (4, 7):
        activity = compare(model, function, sample(rows, 3))
        assert (activity.plans <= 1, activity.library_calls, activity.refusals) == (True, 1, {})
    assert "exported::stacked" in compare(model, function, sample(3, 5).t()).refusals


def test_an_operator_with_a_definition_fuses(backend):
    def swish(x: Tensor, beta: float = 1.0) -> Tensor:
        return x * torch.sigmoid(beta * x)

    op = torch.library.custom_op(f"exported::swish_{backend.name}", swish, mutates_args=())
    op.register_fake(swish)
    contents = save(lambda x: op(x + 1).cos(), (sample(37),))
    fusewire.register_decomposition(op, swish)
    with recording() as activity:
        result = load(contents)(on_device(sample(37)))
    torch.testing.assert_close(result.cpu(), swish(sample(37) + 1).cos())
    assert (activity.kernel_launches, activity.refusals) == (1, {})


def test_an_operator_that_is_not_registered_is_named():
    def rename(program):
        graph_of(program)["nodes"][0]["target"] = "torch.ops.absent.blur.default"

    with pytest.raises(ValueError, match=r"absent::blur is not registered\. Import or load"):
        load(edited(save(lambda x: x.sin(), (sample(3),)), rename))


def test_effects_keep_their_order(tmp_path):
    def function(x):
        torch.ops.aten._print("first")
        y = x.sin() + 1
        torch.ops.aten._print("second")
        return y

    path = tmp_path / "model.pt2"
    path.write_bytes(save(function, (sample(3),), decomposed=True))
    program = "import sys, torch, fusewire; fusewire.load(sys.argv[1])(torch.ones(3))"
    assert output_of(run_python(program, path)) == "first\nsecond\n"
