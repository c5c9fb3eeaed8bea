"""The forward and backward graphs of TorchScript's autodiff fuse, and give eager's gradients."""

import itertools

import pytest
import torch
from autodiff_formulas import FORMULAS
from training_checks import (
    FIRST_FUSED_CALL,
    compare,
    groups_of_autodiff,
    leaves,
    train,
)

import fusewire
from benchmark.models import LayerNormLstm
from harness import fresh, recording, sample, scripted_copy
from harness.scripting import prepare

cpu_and_gpu = pytest.mark.backends("native", "simulated_gpu", "cuda")


def gated(x, gain):
    return torch.sigmoid(x * gain) * x + gain


@pytest.mark.backends("native", "cuda")
@pytest.mark.parametrize("name", FORMULAS)
def test_each_graph_is_one_plan(backend, name):
    if (backend.device, name) == ("cuda", "embedding"):
        pytest.skip("ATen computes that gradient, so that it repeats")
    arguments = leaves((4, 6), (6,), (6, 6), dtype=torch.float64)
    eager, compiled = prepare(FORMULAS[name], arguments)
    activity = train(compiled, eager, arguments, backend.device)
    forward, backward = groups_of_autodiff(compiled)
    assert (len(forward), len(backward), activity.plans) == (1, 1, 2)


def test_sizes_force_no_intermediate_into_memory(backend):
    def function(x, row, column):
        return ((x + row) * 2 - column) * 3 + row

    compiled = fresh(function)
    train(compiled, function, leaves((3, 37), (37,), (3, 1)), backend.device)
    (forward,), _ = groups_of_autodiff(compiled)
    assert forward.findNode("aten::size") is not None
    assert sum(isinstance(y.type(), torch.TensorType) for y in forward.outputs()) == 1

    x, row, column = (t.to(backend.device) for t in leaves((3, 37), (37,), (3, 1)))
    with recording() as activity:
        compiled(x, row, column)
    assert activity.kernel_launches == 1


@cpu_and_gpu
def test_new_sizes_need_no_new_plans(backend):
    compiled = fresh(gated)
    train(compiled, gated, leaves((3, 37), (37,)), backend.device)
    calls = [
        compare(compiled, gated, leaves((rows, columns), (columns,)), backend.device)
        for rows, columns in [(5, 20), (6, 9), (9, 9), (40, 3), (2, 70)]
    ]
    assert [(call.fused_calls, call.plans) for call in calls] == [(2, 2)] + [(2, 0)] * 4


@cpu_and_gpu
@pytest.mark.parametrize("first", [(3, 5), (5,)], ids=["no_broadcast", "broadcast"])
def test_broadcasts_may_change_between_calls(backend, first):
    compiled = fresh(gated)
    train(compiled, gated, leaves((3, 5), first), backend.device)
    for shapes in [
        [(3, 5), (3, 1)],
        [(3, 5), ()],
        [(1, 5), (3, 1)],
        [(5,), (2, 1, 1)],
        [(3, 5), (3, 5)],
        [(1, 1), (1,)],
    ]:
        for _ in range(2):  # A backward graph profiles again for each new pattern.
            activity = compare(compiled, gated, leaves(*shapes), backend.device)
        assert (activity.fused_calls, activity.fallback_calls, activity.refusals) == (2, 0, {})


@cpu_and_gpu
def test_the_gradient_of_an_operand_that_is_broadcast_to_nothing(backend):
    def function(x, gain):
        return (x * gain).tanh() + gain

    compiled = fresh(function)
    train(compiled, function, leaves((3, 5), (5,)), backend.device)
    x, gain = (t.to(backend.device) for t in leaves((0, 5), (5,)))
    with recording() as activity:
        (gradient,) = torch.autograd.grad(compiled(x, gain).sum(), gain)
    assert gradient.tolist() == [0] * 5
    assert activity.fused_calls == 2


@cpu_and_gpu
def test_outputs_may_have_no_gradient(backend):
    def function(x, gain):
        left, right = (x * gain).chunk(2, 1)
        shared = left.tanh() * right
        return shared * 2, shared.exp() + left, gain.sin() * gain

    def taking(chosen, whole):
        return lambda *arguments: [whole(*arguments)[position] for position in chosen]

    compiled, arguments = fresh(function), leaves((3, 8), (8,))
    for chosen in [(0, 1, 2), (0,), (1, 2), (2,), (0, 1)]:
        train(taking(chosen, compiled), taking(chosen, function), arguments, backend.device)


@cpu_and_gpu
@pytest.mark.parametrize("first", [(True, True), (False, True), (False, False)], ids=str)
def test_requires_grad_may_change_between_calls(backend, first):
    def arguments(needs):
        return sample(3, 37).requires_grad_(needs[0]), sample(37, seed=1).requires_grad_(needs[1])

    compiled = fresh(gated)
    for needs in [first, *itertools.product([True, False], repeat=2), first]:
        for _ in range(FIRST_FUSED_CALL):
            activity = compare(compiled, gated, arguments(needs), backend.device)
        assert (activity.fused_calls, activity.fallback_calls) == (1 + any(needs), 0)


@cpu_and_gpu
def test_grad_mode_may_change_between_calls(backend):
    compiled, arguments = fresh(gated), leaves((3, 37), (37,))
    train(compiled, gated, arguments, backend.device)
    moved = [tensor.to(backend.device) for tensor in arguments]
    with torch.no_grad(), recording() as activity:
        torch.testing.assert_close(compiled(*moved), gated(*moved))
    assert activity.fused_calls == 1
    assert compare(compiled, gated, arguments, backend.device).fused_calls == 2


@cpu_and_gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(backend, dtype):
    def function(x, weight, gain):
        return torch.mm(torch.mm(x, weight).relu(), weight) * gain

    def autocast(plain):
        return torch.autocast(backend.device, dtype=dtype)(plain)

    arguments = tuple(
        t.detach().mul(2).round().requires_grad_() for t in leaves((5, 8), (8, 8), (8,))
    )
    compiled = fresh(function)
    train(autocast(compiled), autocast(function), arguments, backend.device)
    train(compiled, function, arguments, backend.device)


@cpu_and_gpu
def test_a_saved_tensor_that_was_written_is_an_error(backend):
    compiled, arguments = fresh(gated), leaves((3, 37), (37,))
    train(compiled, gated, arguments, backend.device)
    x, gain = (tensor.to(backend.device) * 1 for tensor in arguments)
    result = compiled(x, gain)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@cpu_and_gpu
def test_training_goes_on_while_fusion_is_off(backend):
    compiled, arguments = fresh(gated), leaves((3, 37), (37,))
    train(compiled, gated, arguments, backend.device)
    with fusewire.enabled(False), torch.autograd.set_multithreading_enabled(False):
        activity = compare(compiled, gated, arguments, backend.device)
    assert (activity.fused_calls, activity.fallback_calls) == (0, 2)


@pytest.mark.backends("native", "cuda")
def test_a_recurrent_model_has_one_group_for_a_step(backend):
    def with_parameters(module):
        def gradients(steps):
            outputs = module(steps)
            return outputs, torch.autograd.grad(outputs.square().mean(), list(module.parameters()))

        return gradients

    torch.manual_seed(0)
    model = LayerNormLstm(16).to(backend.device)
    compiled, steps = scripted_copy(model), (sample(5, 2, 16),)
    for _ in range(6):  # The first step and the last have graphs of their own.
        activity = compare(with_parameters(compiled), with_parameters(model), steps, backend.device)
        assert activity.refusals.keys() <= {"aten::unbind", "prim::Loop"}
    # A step's two results, and what they share, each have a backward pass. So does the rest.
    assert (activity.fused_calls, activity.fallback_calls) == (4 * 5 + 2, 0)
