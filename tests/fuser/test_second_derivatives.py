"""Derivatives of fused derivatives are eager's."""

import pytest
import torch
from autodiff_formulas import FORMULAS
from training_checks import compare, leaves, train

from benchmark.potential import Potential, molecule
from harness import fresh, recording, scripted_copy
from harness.scripting import prepare

cpu_and_gpu = pytest.mark.backends("native", "simulated_gpu", "cuda")


def smooth(x, gain):
    return torch.tanh(x * gain) * torch.exp(-x * x) + gain**3


@pytest.mark.backends("interpreter", "cuda")
@pytest.mark.parametrize("name", sorted(FORMULAS.keys() - {"vector_products"}))
def test_each_formula(backend, name):
    if (backend.device, name) == ("cuda", "embedding"):
        pytest.skip("ATen computes that gradient, so that it repeats")
    arguments = leaves((4, 6), (6,), (6, 6), dtype=torch.float64)
    eager, compiled = prepare(FORMULAS[name], arguments)
    train(compiled, eager, arguments, backend.device, order=2)


@pytest.mark.backends("interpreter", "cuda")
def test_a_backward_graph_that_torchscript_does_not_differentiate_runs_in_aten(backend):
    arguments = leaves((4, 6), (6,), (6, 6), dtype=torch.float64)
    eager, compiled = prepare(FORMULAS["vector_products"], arguments)
    calls = [compare(compiled, eager, arguments, backend.device, order=2) for _ in range(4)]
    assert calls[-1].fused_calls >= 2


def test_all_four_graphs_fuse(backend):
    """A function, its backward graph in and out of grad mode, and that one's backward graph."""
    activity = train(fresh(smooth), smooth, leaves((3, 37), (37,)), backend.device, order=2)
    assert activity.fused_calls == 4


@cpu_and_gpu
def test_third_derivatives(backend):
    arguments = leaves((3, 5), (5,), dtype=torch.float64)
    train(fresh(smooth), smooth, arguments, backend.device, order=3)


@cpu_and_gpu
@pytest.mark.parametrize("first", [1, 2])
def test_the_order_may_change_between_calls(backend, first):
    compiled, arguments = fresh(smooth), leaves((3, 5), (5,), dtype=torch.float64)
    train(compiled, smooth, arguments, backend.device, order=first)
    for order in (2, 1, 2, 2, 1, 3, 1):
        assert compare(compiled, smooth, arguments, backend.device, order).fused_calls > 0


@pytest.mark.backends("native", "cuda")
def test_against_finite_differences(backend):
    compiled, arguments = fresh(smooth), leaves((2, 3), (3,), dtype=torch.float64)
    train(compiled, smooth, arguments, backend.device, order=2)
    moved = [tensor.detach().to(backend.device).requires_grad_() for tensor in arguments]
    with recording() as activity:
        assert torch.autograd.gradcheck(compiled, moved)
        assert torch.autograd.gradgradcheck(compiled, moved)
    assert activity.fused_calls > activity.fallback_calls


def step_on_forces(model, species, position, edges):
    """The results, and what the forward and the backward pass did."""
    with recording() as forward:
        energy, forces = model(species, position.clone().requires_grad_(), edges)
    with recording() as backward:
        loss = (energy / len(species)) ** 2 + forces.square().mean()
        gradients = torch.autograd.grad(loss, list(model.parameters())) if model.training else ()
    return (energy / len(species), forces, gradients), forward, backward


@pytest.mark.backends("native", "cuda")
@pytest.mark.parametrize("is_training", [True, False], ids=["training", "forces"])
def test_a_potential_takes_any_number_of_atoms(backend, is_training):
    torch.manual_seed(0)
    model = Potential().to(backend.device).train(is_training)
    compiled = scripted_copy(model)
    warm_up = [30, 41, 52, 37, 44]
    for step, atoms in enumerate([*warm_up, 58, 64, 32, 9, 130, 300]):
        inputs = [tensor.to(backend.device) for tensor in molecule(atoms)]
        actual, forward, backward = step_on_forces(compiled, *inputs)
        torch.testing.assert_close(actual, step_on_forces(model, *inputs)[0])
        for activity in (forward, backward) if is_training else (forward,):
            if backend.device == "cuda":  # There ATen sums it, so that it repeats.
                activity.refusals.pop("aten::embedding_dense_backward", None)
            assert (activity.fallback_calls, activity.refusals) == (0, {})
            if step >= len(warm_up):
                assert activity.kernel_launches > 0
                assert (activity.plans, activity.kernels_compiled) == (0, 0)
