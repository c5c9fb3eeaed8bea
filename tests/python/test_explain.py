"""`fusewire.explain`."""

import functools
import io
import re
import textwrap
import threading
import time
from xml.etree import ElementTree

import pytest
import torch
import torch.nn.functional as F

import fusewire
from fusewire._explain import findings
from harness import environment, fresh, sample, scripted_copy


def mixed(x, bias):
    gated = torch.sigmoid(x + bias) * x
    odd = torch.special.bessel_j0(gated)
    chosen = odd.repeat_interleave((odd > 0.9).long().view(-1)) * 2
    return gated - chosen.sum()


def line_of(function, offset):
    return f"test_explain.py:{function.__code__.co_firstlineno + offset}"


def section(explanation, heading):
    """Without its times."""
    (found,) = (part for part in explanation.details().split("\n\n") if part.startswith(heading))
    lines = [re.sub(r" +[\d.]+ .?s +\d+%", "", line) for line in found.splitlines()[1:]]
    return textwrap.dedent("\n".join(lines))


def left_to_aten(explanation):
    """Each operator with its reason, by the place of its costliest line."""
    costs = findings.left_to_aten(explanation._report)
    return {cost.text: cost.sources[0].place if cost.sources else None for cost in costs}


def prose(explanation):
    return " ".join(explanation.details().split())


@pytest.fixture
def explanation():
    return fusewire.explain(fresh(mixed), sample(3, 37), bias=sample(37))


def test_the_picture_shows_each_step_and_what_it_reads(explanation):
    assert str(explanation).startswith("Fusewire runs 8 operators as 4 kernels. ATen runs 2 ")
    assert [line.split("  group")[0] for line in section(explanation, "Steps").splitlines()] == [
        "○          input    x",
        "│ ○        input    bias",
        "●─┘     1  kernel   add_sigmoid_mul",
        "├─□     2  ATen     special_bessel_j0",
        "│ ├─●   3  kernel   gt_to",
        "│ □─┘   4  ATen     repeat_interleave",
        "│ ●     5  kernel   mul_sum",
        "●─┘     6  kernel   sub",
    ]


def test_groups_and_reasons_have_their_source_lines(explanation):
    assert section(explanation, "Group 1").splitlines() == [
        f"{line_of(mixed, 1)}  gated = torch.sigmoid(x + bias) * x",
        "    add, sigmoid, mul: step 1",
    ]
    assert left_to_aten(explanation) == {
        "aten::special_bessel_j0: the operator has no lowering": line_of(mixed, 2),
        "aten::repeat_interleave: the counts are in a tensor": line_of(mixed, 3),
    }
    assert "odd = torch.special.bessel_j0(gated)" in section(explanation, "Left to ATen")


@pytest.mark.backends("native", "simulated_gpu_nvrtc", "cuda")
def test_each_kernel_has_its_loops_and_its_code(backend):
    arguments = sample(3, 37).to(backend.device), sample(37).to(backend.device)
    explanation = fusewire.explain(fresh(mixed), *arguments)
    kinds = ["loops", "llvm", "asm"] if backend.name == "native" else ["loops", "cuda"]
    for kind in kinds:
        assert f"==== add_sigmoid_mul (step 1): {kind}\n" in explanation.code()
    assert ("define void" if backend.name == "native" else "__global__") in explanation.code()
    assert "kernel add_sigmoid_mul(" in explanation.code()


def test_a_notebook_gets_well_formed_html_with_a_picture(explanation):
    page = ElementTree.fromstring(explanation._repr_html_().replace(" open>", ">"))
    assert len(page.findall(".//{*}circle")) == 8
    assert len(page.findall(".//{*}path")) == 9
    text = "".join(page.itertext())
    assert "chosen = odd.repeat_interleave((odd > 0.9).long().view(-1)) * 2" in text
    assert "kernel mul_sum(" in text


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(64, 64)
        self.norm = torch.nn.BatchNorm1d(64)

    def forward(self, x):
        return F.dropout(F.silu(self.norm(self.linear(x.mul_(2)))) + 1, 0.5, self.training)


def loaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "prepare",
    [
        lambda module, x: module,
        lambda module, x: scripted_copy(module),
        lambda module, x: scripted_copy(module).forward,
        lambda module, x: loaded(torch.jit.freeze(scripted_copy(module))),
        lambda module, x: torch.jit.trace(module, x.clone()),
        lambda module, x: loaded(torch.jit.trace(module, x.clone())),
    ],
    ids=["eager", "scripted", "method", "frozen and loaded", "traced", "traced and loaded"],
)
@torch.no_grad()
def test_the_users_own_line_is_shown_for_any_kind_of_model(prepare):
    x = sample(32, 64)
    explanation = fusewire.explain(prepare(Layer().eval(), x), x)
    assert "ATen runs no operators" in str(explanation)
    assert f"{line_of(Layer.forward, 1)}  return F.dropout(" in section(explanation, "Group 1")


def test_a_model_of_torch_compile():
    compiled = torch.compile(lambda x: torch.special.bessel_j0(x * 2 + 1), backend="fusewire")
    explanation = fusewire.explain(compiled, sample(37))
    place, work = section(explanation, "Group 1").splitlines()
    assert re.match(r"test_explain.py:\d+  compiled = torch.compile", place)
    assert work.strip() == "mul, add: step 1"
    assert "aten::special_bessel_j0: the operator has no lowering" in left_to_aten(explanation)


def test_the_model_its_inputs_and_the_generator_are_left_as_they_were():
    model, x, state = scripted_copy(Layer()), sample(32, 64), torch.get_rng_state()
    explanation = fusewire.explain(model, x)
    assert "batch_norm" in str(explanation)
    assert model.norm.num_batches_tracked == 0
    assert torch.equal(x, sample(32, 64))
    assert torch.equal(torch.get_rng_state(), state)


def test_an_operator_without_a_derivative_rule_brings_advice():
    def function(x):
        return (x * 2).logcumsumexp(0).sum(0).tanh()

    x = sample(5, 3).requires_grad_()
    explanation = prose(fusewire.explain(function, x))
    assert "it has no derivative rule" in explanation
    assert "This call needs gradients, so less fuses. For inference, use torch.no_" in explanation
    with torch.no_grad():
        assert "gradient" not in prose(fusewire.explain(function, x))


@pytest.mark.parametrize("is_scripted", [False, True])
def test_a_call_with_gradients_does_not_spoil_the_model_for_inference(is_scripted):
    model, x = type("Own", (Layer,), {})().eval(), sample(32, 64)
    model = torch.jit.script(model) if is_scripted else model
    assert "ATen runs no operators" in str(fusewire.explain(model, x))
    scripted = torch.jit.script(model)
    with torch.no_grad():
        for _ in range(3):
            scripted(x)
    assert "Differentiable" not in str(torch.jit.last_executed_optimized_graph())


@pytest.mark.parametrize("can_be_copied", [False, True])
def test_a_python_method_leaves_the_buffers_as_they_were(can_be_copied):
    model = Layer()
    model.lock = None if can_be_copied else threading.Lock()
    assert "batch_norm" in str(fusewire.explain(model.forward, sample(32, 64)))
    assert model.norm.num_batches_tracked == 0


@pytest.mark.parametrize("flag", [False, True])
def test_an_operator_in_a_branch_counts_only_if_it_ran(flag):
    def branching(x, flag: bool):
        if flag:
            return torch.special.bessel_j0(x)
        return torch.special.bessel_j0(-x)

    left = left_to_aten(fusewire.explain(fresh(branching), sample(3), flag))
    expected = {
        "aten::special_bessel_j0: the operator has no lowering": line_of(branching, 3 - flag)
    }
    if not flag:
        expected["aten::neg: it has no neighbour to fuse with"] = line_of(branching, 3)
    assert left == expected


def test_a_branch_that_a_group_leaves_to_aten_shows_only_what_ran_and_why():
    def branching(x, rate: int):
        x = torch.tanh(x * 2)
        if rate > 0:
            if rate > 1:
                x = torch.special.bessel_j1(x)
            x = torch.special.bessel_j0(x).exp()
        return torch.relu(x + 1)

    assert left_to_aten(fusewire.explain(fresh(branching), sample(3), 0)) == {}
    assert left_to_aten(fusewire.explain(fresh(branching), sample(3), 1)) == {
        "aten::special_bessel_j0: the operator has no lowering": line_of(branching, 5),
        "aten::exp: it has no neighbour to fuse with": line_of(branching, 5),
    }


def test_a_node_that_only_keeps_operators_apart_is_named():
    def apart(x):
        y = x.tanh()
        print()
        return y.exp()

    left = left_to_aten(fusewire.explain(fresh(apart), sample(3)))
    assert left["prim::Print: the operator has no lowering"] == line_of(apart, 2)


def test_a_loop_without_turns_has_no_steps():
    def recur(x, steps: int):
        x = x.exp() + 1
        for _ in range(int(x.min()) * steps):
            x = torch.tanh(x * 2)
        return x

    assert "tanh" not in section(fusewire.explain(fresh(recur), sample(37), 0), "Steps")


def test_python_code_that_calls_several_scripted_functions():
    def lone(x):
        return torch.special.bessel_j0(x)

    first, second = fresh(lone), fresh(pair)
    assert "Nothing fuses. ATen runs 1 " in str(fusewire.explain(lambda x: first(x), sample(3)))
    both = fusewire.explain(lambda x: second(first(x)), sample(3))
    assert "2 operators as 1 kernel. ATen runs 1 " in str(both)


def pair(x):
    return torch.tanh(x * 2)


def reasons(function, *arguments):
    return "\n".join(left_to_aten(fusewire.explain(function, *arguments)))


def test_each_way_to_be_left_out_has_its_reason():
    x = sample(37)
    assert "aten::tanh: an argument is of an unsupported dtype" in reasons(fresh(pair), x.cfloat())
    with environment(FUSEWIRE_DONT_FUSE="tanh"):
        assert "aten::tanh: FUSEWIRE_DONT_FUSE names it" in reasons(fresh(pair), x)
        assert "aten::mul: it has no neighbour" in reasons(fresh(pair), x)
    with environment(FUSEWIRE_FALLBACK="always"):
        assert "aten::tanh: fusion is switched off" in reasons(fresh(pair), x)


def test_a_graph_that_was_optimised_without_fusewire_says_so():
    function, x = fresh(pair), sample(37)
    with fusewire.enabled(False):
        assert "Fusion is off" in str(fusewire.explain(function, x))
        function(x), function(x)
    assert "aten::mul: TorchScript did not offer it" in reasons(function, x)
    assert "save the model and load it again" in prose(fusewire.explain(function, x))
    assert "as 1 kernel." in str(fusewire.explain(loaded(function), x))


def test_it_waits_for_the_compiler():
    with environment(FUSEWIRE_ASYNC=1):
        assert "as 1 kernel." in str(fusewire.explain(fresh(pair), sample(3, 5, 7)))


def test_the_body_of_a_loop_is_shown_once():
    def recur(x, steps: int):
        while steps > 0:
            x = torch.tanh(x * 2)
            steps -= 1
        return x

    text = str(fusewire.explain(fresh(recur), sample(37), 50))
    assert text.count("mul, tanh: step 2") == 1
    assert "ATen runs no operators." in text
    assert re.search(r"mul_tanh .* 50 runs", text)


def test_a_refused_loop_gives_its_reason_and_shows_its_fused_body():
    def recur(x, steps: int):
        while steps > 0:
            x += torch.tanh(x * 2)
            steps -= 1
        return x

    explanation = fusewire.explain(fresh(recur), sample(37), 50)
    assert "kernel   mul_tanh_add" in section(explanation, "Steps")
    assert list(left_to_aten(explanation)) == [
        "prim::Loop: it writes to an input, or to a part of a tensor from before the turn"
    ]


def test_what_cannot_be_explained_raises_and_leaves_no_trace():
    with pytest.raises(TypeError, match="not a str"):
        fusewire.explain("model.pt")
    with pytest.raises(ValueError, match="ran no compiled code"):
        fusewire.explain(lambda x: x.numpy(), sample(3))
    with pytest.raises(RuntimeError, match="must match the size"):
        fusewire.explain(fresh(mixed), sample(3, 37), sample(36))
    assert "2 operators as 1 kernel." in str(fusewire.explain(fresh(pair), sample(3)))


def test_explain_within_explain_raises():
    inner = fresh(pair)
    with pytest.raises(RuntimeError, match="within another explain"):
        fusewire.explain(lambda x: fusewire.explain(inner, x), sample(3))
    assert "as 1 kernel." in str(fusewire.explain(inner, sample(3)))


@torch.library.custom_op("explained::nap", mutates_args=())
def nap(x: torch.Tensor, seconds: float) -> torch.Tensor:
    time.sleep(seconds)
    return x.clone()


nap.register_fake(lambda x, seconds: torch.empty_like(x))


class Napper(torch.nn.Module):
    def forward(self, x):
        x = torch.special.bessel_j0(torch.tanh(x * 2))
        return torch.ops.explained.nap(x, 0.03)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda model, x: scripted_copy(model),
        lambda model, x: torch.compile(model, backend="fusewire"),
        lambda model, x: fusewire.load(torch.export.export(model, (x,))),
    ],
    ids=["scripted", "compiled", "exported"],
)
def test_what_aten_ran_is_ranked_by_its_time(prepare):
    explanation = fusewire.explain(prepare(Napper(), sample(37)), sample(37))
    steps = explanation._report.steps
    assert all(step.seconds > 0 for step in steps)
    assert steps[-1].seconds >= 0.03  # A sleep lasts at least as long as it is asked to.
    ranked = [text.split(": ")[0] for text in left_to_aten(explanation)]
    by_time = sorted(steps[1:], key=lambda step: -step.seconds)
    assert ranked == [step.operators[0].name for step in by_time]
    assert sorted(ranked) == ["aten::special_bessel_j0", "explained::nap"]
    assert re.search(r"nap +[\d.]+ m?s +\d+%", str(explanation))


@pytest.mark.backends("cuda")
def test_on_a_gpu_each_step_is_awaited_and_no_graph_replays(backend):
    def chain(x, w):
        for _ in range(4):
            x = torch.softmax(x @ w, -1)
        return x

    x = sample(64, 64).to(backend.device)
    compiled = torch.compile(chain, backend="fusewire")
    for _ in range(5):
        compiled(x, x)
    steps = fusewire.explain(compiled, x, x)._report.steps
    assert len(steps) >= 4  # A replayed graph would hide them all.
    assert all(step.seconds > 0 for step in steps)

    # These take any GPU a millisecond or more, and their launches a hundredth of that.
    large = torch.ones(4096, 4096, device=backend.device, dtype=torch.float64)
    for model in (
        torch.compile(torch.mm, backend="fusewire"),
        lambda a, b: (compiled(x, x), a @ b),
    ):
        assert fusewire.explain(model, large, large)._report.seconds > 1e-3


def test_the_summary_of_a_large_model_fits_a_screen():
    names = ["bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "airy_ai"]
    names += [f"modified_bessel_{kind}" for kind in ("i0", "i1", "k0", "k1")]
    names += ["scaled_modified_bessel_k0", "scaled_modified_bessel_k1"]
    lines = [f"    x = torch.ops.aten.special_{name}(torch.tanh(x * 2))\n" for name in names * 5]
    model = torch.jit.CompilationUnit(f"def long(x):\n{''.join(lines)}    return x\n").long
    explanation = fusewire.explain(model, sample(37))
    summary = str(explanation).splitlines()
    assert len(summary) <= 40
    assert max(map(len, summary)) <= 100
    assert "Slowest steps" in summary
    assert len(section(explanation, "Steps").splitlines()) == 111
    assert all(f"aten::special_{name} (5 times)" in explanation.details() for name in names)
    page = ElementTree.fromstring(explanation._repr_html_().replace(" open>", ">"))
    assert len(page.findall("details//{*}circle")) == 111


def test_what_python_runs_between_graphs_is_shown():
    @torch.compiler.disable
    def uncompiled(x):
        return x.t().cumsum(0)

    def broken(x):
        return pair(uncompiled(pair(x)))

    explanation = fusewire.explain(torch.compile(broken, backend="fusewire"), sample(3, 5))
    assert left_to_aten(explanation) == {
        "aten::cumsum: Python calls it, outside compiled code": line_of(broken, -2)
    }
    assert "TORCH_LOGS=graph_breaks" in str(explanation)


def test_a_loop_of_torch_compile_shows_the_operators_of_its_body():
    def recur(turn, x):
        return torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, pair(x)), (turn, x))

    compiled = torch.compile(recur, backend="fusewire", fullgraph=True)
    explanation = fusewire.explain(compiled, torch.tensor(0), sample(37))
    assert "mul, tanh" in section(explanation, "Group 1")
    assert re.search(r"mul_tanh.* 3 runs", section(explanation, "Steps"))


def test_time_that_no_step_accounts_for_is_mentioned():
    scripted = fresh(pair)
    explanation = fusewire.explain(lambda x: (time.sleep(0.03), scripted(x)), sample(3))
    assert "A whole call took" in str(explanation)


def test_a_model_of_another_back_end_is_not_scripted_instead():
    explanation = fusewire.explain(torch.compile(Layer(), backend="eager"), sample(32, 64))
    assert prose(explanation).startswith("Nothing fuses.")
    assert "torch.compile gave Fusewire no graph" in prose(explanation)


def test_a_model_that_calls_autograd_shows_its_backward_pass_and_is_not_told_to_stop():
    def forces(positions):
        positions = positions.detach().requires_grad_(True)
        energy = torch.special.bessel_j0(positions).sum() + torch.special.entr(positions).sum()
        return torch.autograd.grad(
            [(energy * positions.tanh()).sum()], [positions], create_graph=True
        )

    explanation = fusewire.explain(fresh(forces), sample(30, 3))
    assert re.search(r"kernel .* backward", section(explanation, "Steps"))
    assert "no_grad" not in str(explanation)


class Counting(Layer):
    def __init__(self):
        super().__init__()
        self.history = []
        self.last = torch.zeros(32, 64)

    def forward(self, x):
        self.last = super().forward(x).detach()
        self.history[:] = [self.last]
        return self.last


def compile_in_place(model):
    model.compile(backend="fusewire")
    return model


def compile_forward(model):
    model.forward = torch.compile(model.forward, backend="fusewire")
    return model


def call_from_function(model):
    compiled = torch.compile(model, backend="fusewire")
    return functools.partial(lambda scale, x: compiled(x * scale), 2)


@pytest.mark.parametrize("prepare", [compile_in_place, compile_forward, call_from_function])
@torch.no_grad()
def test_a_model_that_cannot_be_copied_gets_its_state_back(prepare):
    model = Counting()
    last, version = model.last, model.norm.num_batches_tracked._version
    explanation = prose(fusewire.explain(prepare(model), sample(32, 64)))
    assert explanation.startswith("Fusewire runs")
    assert "torch.jit.script" not in explanation
    assert model.norm.num_batches_tracked._version == version
    assert model.norm.num_batches_tracked == 0
    assert not model.norm.running_mean.any()
    assert model.last is last
    assert model.history == []


def test_a_training_step_changes_no_weight_gradient_or_optimiser():
    model = scripted_copy(Layer())
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}

    def step(x):
        model(x).square().mean().backward()
        optimiser.step()

    assert "backward" in section(fusewire.explain(step, sample(32, 64)), "Steps")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert not optimiser.state


class Stepper(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.steps, self.hidden = 0, torch.zeros(3)

    def forward(self, x):
        self.steps += 1
        self.hidden = torch.tanh(self.hidden + x)
        return self.hidden


def test_arguments_of_any_class_and_the_attributes_of_scripted_modules_are_restored():
    class Cache:
        def __init__(self):
            self.rows, self.used = torch.zeros(1, 3), 0

    def fill(x, cache):
        cache.rows[cache.used] = model(x)
        cache.used += 1

    model, cache = scripted_copy(Stepper()), Cache()
    assert "add_tanh" in str(fusewire.explain(fill, sample(3), cache))
    assert (cache.used, model.steps) == (0, 0)
    assert not cache.rows.any()
    assert not model.hidden.any()


def test_a_compiled_exported_program():
    module = torch.export.export(Layer().eval(), (sample(32, 64),)).module()
    explanation = fusewire.explain(torch.compile(module, backend="fusewire"), sample(32, 64))
    assert str(explanation).startswith("Fusewire runs")
