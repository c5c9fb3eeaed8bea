"""With gradients on, plans take their operators' place in autograd's graph."""

import gc
import threading
import weakref

import pytest
import torch
from torch import nn
from training_checks import compare, leaves

import fusewire
from benchmark.differentiated import Equivariant
from benchmark.potential import molecule
from harness import backends, fresh, recording, sample, scripted_copy
from harness.arguments import copy_arguments
from harness.scripting import prepare

pytestmark = [pytest.mark.backends("native", "cuda"), pytest.mark.usefixtures("backend")]

OURS = "FusewireBackward"


def layer(x, w):
    return (x @ w).tanh().sum(1) * x.sum(1)


def branching(x, w):
    hidden = (x @ w).tanh()
    return hidden, (hidden * hidden).sum(0), (hidden + x).exp().sum(1)


def operands():
    return copy_arguments(leaves((4, 6), (6, 6), dtype=torch.float64), backends.current().device)


def profiled(function, arguments):
    """The eager function, and a scripted one whose next call is fused, whatever its operators."""
    eager, compiled = prepare(function, arguments)
    with torch.no_grad():
        compiled(*arguments)
    return eager, compiled


def assert_same(scenario, function):
    """`scenario` takes a function and its operands, and returns what it observed."""
    eager, compiled = profiled(function, operands())
    expected = scenario(eager, *operands())
    with recording() as activity:
        actual = scenario(compiled, *operands())
    torch.testing.assert_close(actual, expected)
    assert activity.kernel_launches + activity.library_calls > 0
    return activity


def test_a_group_is_one_node_whose_backward_pass_waits_until_it_is_needed():
    compiled, (x, w) = fresh(layer), operands()
    compiled(x, w)
    with recording() as forward:
        result = compiled(x, w)
    assert (forward.plans, forward.fused_calls, forward.refusals) == (1, 1, {})
    assert result.grad_fn.name() == OURS
    assert [
        node.variable is leaf
        for (node, _), leaf in zip(result.grad_fn.next_functions, (x, w), strict=True)
    ] == [True, True]

    with recording() as backward:
        result.sum().backward()
    assert (backward.plans, backward.fused_calls, backward.refusals) == (1, 1, {})
    torch.testing.assert_close((x.grad, w.grad), torch.autograd.grad(layer(x, w).sum(), (x, w)))


@pytest.mark.parametrize("order", [1, 2, 3])
def test_any_order(order, backend):
    eager, compiled = profiled(branching, operands())
    activity = compare(compiled, eager, operands(), backend.device, order)
    assert (activity.fallback_calls, activity.fused_calls > order) == (0, True)


def test_hooks_on_a_result_see_and_change_its_whole_gradient():
    def scenario(function, x, w):
        hidden, squares, exponentials = function(x, w)
        seen = []
        hidden.register_hook(lambda gradient: seen.append(gradient.clone()) or gradient * 2)
        hidden.retain_grad()
        (squares.sum() + exponentials.sum()).backward()
        return seen, hidden.grad, x.grad, w.grad

    assert assert_same(scenario, branching).fallback_calls == 0


def test_one_result_has_a_gradient_with_respect_to_another():
    def scenario(function, x, w):
        hidden, squares, exponentials = function(x, w)
        return torch.autograd.grad(squares.sum(), (hidden, exponentials), allow_unused=True)

    assert_same(scenario, branching)


def test_an_input_that_a_result_does_not_depend_on_gets_no_gradient():
    def scenario(function, x, w):
        function(x, w)[0].sum().backward()
        return x.grad, w.grad

    assert_same(scenario, "a.exp() * 2, a * b.sin().sum(0)")


def test_independent_results_run_backwards_one_after_the_other():
    def scenario(function, x, w):
        for result in function(x, w):
            result.sum().backward()
        return x.grad, w.grad

    assert_same(scenario, "a.exp() * a, b.sin() * b")


def test_gradients_accumulate_and_share_no_memory():
    def scenario(function, x, w):
        seed = x.new_ones(24)
        for _ in range(2):
            function(x, w).backward(seed)
        return seed, x.grad, w.grad

    assert_same(scenario, "(a + b[:4]).view(-1) * 2")


def test_a_second_backward_pass_needs_retain_graph():
    def scenario(function, x, w):
        loss = function(x, w).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        with pytest.raises(RuntimeError, match="backward through the graph a second time"):
            loss.backward()
        return x.grad, w.grad

    assert_same(scenario, layer)


@pytest.mark.parametrize("written", ["input", "view of an input", "result"])
def test_a_write_to_what_was_saved_is_an_error(written):
    def scenario(function, x, w):
        x, w = x * 1, w * 1
        result = function(x, w)
        {"input": x, "view of an input": w, "result": result}[written].detach().add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()

    assert_same(scenario, "(a.sin() @ b.t()).exp()")


def test_a_write_to_what_was_not_saved_is_none():
    def scenario(function, x, w):
        moved = x * 1
        result = function(moved, w)
        moved.detach().add_(1)
        result.mul_(3)
        return torch.autograd.grad(result.sum(), (x, w))

    assert_same(scenario, "(a + 1).sin() @ b")


@pytest.mark.parametrize(
    "source",
    [
        "y = a @ b\ny += a\ny.relu_()\nreturn y * y",
        "y = a * 2\ny.mul_(a.sin())\nreturn F.silu(y, inplace=True) @ b",
        "y = torch.zeros(4, 6, dtype=a.dtype, device=a.device)\ny += a @ b\nreturn y.exp()",
        "y = a @ b\ny[:, 0] = a[:, 1].exp()\nreturn y.sin() * 2",
        "y = a @ b\nv = y.t()\ny.mul_(2)\nreturn v.sin() + 1",
        "y = (a * 2).t()\nz = y.reshape(-1).sin()\ny.add_(1)\nreturn z.sum() * y.exp().sum(1) @ b",
        "y = (a @ b).exp()\nreturn y.detach() * y + a",
    ],
)
def test_writes_and_detaching_within_a_group(source):
    def scenario(function, x, w):
        result = function(x, w)
        return result, torch.autograd.grad(result.sum(), (x, w))

    assert_same(scenario, source)


def test_a_write_within_a_group_to_what_eager_saves_is_an_error():
    def scenario(function, x, w):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            function(x, w).sum().backward()

    assert_same(scenario, "y = (a @ b).exp()\ny.add_(1)\nreturn y * 2")


def test_a_result_that_is_a_view_is_one_to_autograd():
    def scenario(function, x, w):
        whole, part = function(x, w)
        assert part._base is whole
        part.mul_(3)
        return whole, torch.autograd.grad(whole.sin().sum(), (x, w))

    assert_same(scenario, "y = a @ b + 1\nreturn y, y[1]")


def test_an_operator_without_a_rule_costs_one_node():
    def scenario(function, x, w):
        return torch.autograd.grad(function(x, w).sum(), (x, w))

    activity = assert_same(scenario, "(a @ b).tanh().logcumsumexp(1).sin() * a")
    assert activity.refusals == {"aten::logcumsumexp": "it has no derivative rule"}
    assert activity.plans == 4


@pytest.mark.parametrize(
    "source",
    [
        "a.relu() + a.abs() + F.leaky_relu(a) + F.elu(a) + F.relu6(a * 6) + F.hardtanh(a)",
        "a.clamp(-1, 1) + a.clamp(min=0) + a.clamp_max(1) + a.clamp_min(0) + a.clamp(1, 1)",
        "F.hardswish(a * 3) + F.hardsigmoid(a * 3) + F.hardshrink(a, 1.0) + F.softshrink(a, 1.0)",
        "a.maximum(a.flip(0)) + a.minimum(a * 0) + a.amax(0) + a.max() + a.min(0)[0]",
        "a[2:3].norm() + a[2:4].std() + a.norm(1) + a[2:4].norm(2, 0) + a.atan2(a).sum()",
        "a**0 + a**2 + a.abs() ** a.abs() + a.abs().sqrt().clamp(max=0.5)",
    ],
)
def test_kinks_and_ties(source, backend):
    values = torch.tensor([-1.0, -1, 0, 0, 1, 1], dtype=torch.float64, device=backend.device)
    arguments = (values.requires_grad_(),)
    eager, compiled = profiled(source, arguments)
    with recording() as activity:
        actual = torch.autograd.grad(compiled(*arguments).sum(), arguments)
    expected = torch.autograd.grad(eager(*arguments).sum(), arguments)
    torch.testing.assert_close(actual, expected, equal_nan=True)
    assert activity.kernel_launches > 0


@pytest.mark.parametrize(
    "mode",
    [torch.autograd.set_detect_anomaly, lambda _: torch.autograd.graph.save_on_cpu()],
    ids=["anomalies", "hooks on saved tensors"],
)
def test_modes_that_must_see_eagers_own_nodes(mode):
    eager, compiled = profiled(layer, operands())
    assert compiled(*operands()).grad_fn.name() == OURS
    with mode(True):
        assert compiled(*operands()).grad_fn.name() == eager(*operands()).grad_fn.name()


@pytest.mark.parametrize("spells_casts_out", [True, False])
def test_autocast(spells_casts_out, backend):
    def gradients(function):
        with torch.autocast(backend.device, dtype=torch.bfloat16):
            result = function(x, w)
        return result, torch.autograd.grad(result.sum(), (x, w))

    x, w = (operand.detach().mul(2).round().float().requires_grad_() for operand in operands())
    previous = torch._C._jit_set_autocast_mode(spells_casts_out)
    try:
        eager, compiled = prepare("((a @ b).relu() * 2 + a).flip(0)", (x, w))
        gradients(compiled)
        with recording() as activity:
            actual = gradients(compiled)
    finally:
        torch._C._jit_set_autocast_mode(previous)
    torch.testing.assert_close(actual, gradients(eager), rtol=0, atol=0)
    assert actual[0].grad_fn.name() == OURS
    assert list(activity.refusals) == ([] if spells_casts_out else ["aten::matmul"])


def test_grad_mode_within_inference_mode_records_nothing():
    _, compiled = profiled(layer, operands())
    x, w = operands()
    with torch.inference_mode(), torch.enable_grad():
        assert compiled(x, w).requires_grad == layer(x, w).requires_grad


def test_batched_gradients_and_a_backward_pass_without_fusion():
    def scenario(function, x, w):
        result = function(x, w)
        seeds = torch.eye(4, dtype=x.dtype, device=x.device)
        rows = torch.autograd.grad(result, (x, w), seeds, is_grads_batched=True, retain_graph=True)
        with fusewire.enabled(False), torch.autograd.set_multithreading_enabled(False):
            return rows, torch.autograd.grad(result.sum(), (x, w))

    assert assert_same(scenario, layer).fallback_calls == 2


def test_a_graph_outlives_its_function_and_frees_what_it_saved():
    eager, compiled = profiled(layer, operands())
    x, w = operands()
    moved = x * 1
    storage, loss = weakref.ref(moved.untyped_storage()), compiled(moved, w).sum()
    del compiled, moved
    gc.collect()
    assert storage() is not None
    torch.testing.assert_close(
        torch.autograd.grad(loss, w), torch.autograd.grad(eager(x, w).sum(), w)
    )
    assert storage() is None


def test_threads_share_a_backward_pass():
    eager, compiled = profiled(layer, operands())
    found = []

    def differentiate(function):
        x, w = operands()
        found.append(torch.autograd.grad(function(x, w).sum(), (x, w)))

    threads = [threading.Thread(target=differentiate, args=(compiled,)) for _ in range(4)]
    with recording() as activity:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    differentiate(eager)
    torch.testing.assert_close(found[:4], found[4:] * 4)
    assert activity.fused_calls == 8


def test_the_gradients_of_a_network_of_images_have_eagers_strides(backend):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Hardswish(True), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Conv2d(16, 16, 3), nn.ReLU(True), nn.AdaptiveAvgPool2d(1))
    model.eval().to(backend.device)
    compiled, x = scripted_copy(model), sample(2, 3, 16, 16).to(backend.device).requires_grad_()
    compiled(x)
    with recording() as activity:
        actual = torch.autograd.grad(compiled(x).sum(), [x, *compiled.parameters()])
    expected = torch.autograd.grad(model(x).sum(), [x, *model.parameters()])
    torch.testing.assert_close(actual, expected, check_stride=True)
    assert (activity.plans, activity.refusals) == (2, {})


def test_dropout_has_eagers_mask_in_both_passes():
    def scenario(function, x, w):
        torch.manual_seed(0)
        result = function(x, w)
        return result, torch.autograd.grad(result.sum(), (x, w)), torch.rand(1)

    assert not assert_same(scenario, "F.dropout(a @ b, 0.4).sum(0)").refusals


def test_the_forces_of_an_equivariant_model_take_any_number_of_atoms(backend):
    torch.manual_seed(0)
    model = Equivariant(channels=8).to(backend.device, torch.float64)
    compiled = scripted_copy(model)
    for atoms in (20, 31, 25, 37, 42, 18):
        species, position, edges = copy_arguments(molecule(atoms), backend.device)
        inputs = species, position.double().requires_grad_(), edges
        with recording() as activity:
            actual = compiled(*inputs)
        torch.testing.assert_close(actual, model(*inputs))
    assert (activity.plans, activity.fallback_calls, activity.kernel_launches > 0) == (0, 0, True)


@pytest.mark.backends("native")
def test_a_long_chain_of_nodes_is_deleted_without_recursion():
    _, compiled = profiled("(a * b[0]).sin()", operands())
    x, w = operands()
    for _ in range(30_000):
        x = compiled(x, w)
    assert x.grad_fn.name() == OURS
    previous = threading.stack_size(1 << 19)
    try:
        holder = [x]
        del x
        thread = threading.Thread(target=holder.clear)
        thread.start()
    finally:
        threading.stack_size(previous)
    thread.join()
    assert not holder


@pytest.mark.parametrize(
    "source",
    [
        "torch.fft.rfft(a @ b).abs() * 2",
        "torch.view_as_real(torch.view_as_complex((a @ b).view(4, 3, 2)) * 2).sin()",
        "(torch.polar(a.exp(), a @ b) * 2).real.sin()",
        "(torch.complex(a.detach(), a.detach()) * (a @ b)).imag.sin()",
        "F.embedding_bag((a > 0).long(), b * 2).sin() * a",
    ],
)
def test_a_gradient_passes_through_what_compiles_only_without_one(source):
    def scenario(function, x, w):
        return torch.autograd.grad(function(x, w).sum(), (x, w))

    assert assert_same(scenario, source).refusals


def test_a_batch_norm_in_training_updates_its_statistics_once(backend):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Flatten(), nn.Tanh())
    model.to(backend.device, torch.float64)
    compiled, (x, _) = scripted_copy(model), operands()
    for _ in range(3):
        with recording() as activity:
            actual = torch.autograd.grad(compiled(x).exp().sum(), [x, *compiled.parameters()])
        expected = torch.autograd.grad(model(x).exp().sum(), [x, *model.parameters()])
        torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(compiled.state_dict(), model.state_dict())
    assert (activity.fused_calls, activity.fallback_calls) == (2, 0)


def test_a_value_that_several_results_share_and_nothing_saves():
    def scenario(function, x, w):
        return torch.autograd.grad(sum(each.sum() for each in function(x, w)), (x, w))

    assert_same(scenario, "y = a @ b + 1\nreturn y * 2, y.sum(0) * 3")


@pytest.mark.backends("cuda")
def test_a_number_on_the_cpu_gets_its_gradient_there():
    def scenario(function, x, w):
        gain = torch.tensor(0.5, dtype=x.dtype, requires_grad=True)
        return torch.autograd.grad(function(x, gain).sum(), (x, gain))

    assert_same(scenario, "(a * b.sum().sigmoid()).sum(0).tanh() * 2")


@pytest.mark.backends("native")
@pytest.mark.parametrize("other", [0.0, 3.0])
def test_the_gradient_of_a_product_with_infinity(other):
    arguments = (torch.tensor([[torch.inf, 2, 1], [4, other, 5]], requires_grad=True),)
    eager, compiled = profiled("a.prod(1).sum() + a.t().min()", arguments)
    with recording() as activity:
        result = compiled(*arguments)
    actual, expected = (torch.autograd.grad(y, arguments) for y in (result, eager(*arguments)))
    torch.testing.assert_close(actual, expected, equal_nan=True)
    assert (activity.plans, activity.refusals) == (1, {})
