"""Compares the derivatives of a scripted function with eager's."""

import torch

from harness import recording, sample
from harness.arguments import make_arguments
from harness.outcome import tensors_in

# TorchScript profiles a graph, and then the forward and backward graphs that it makes of it.
FIRST_FUSED_CALL = 3


def leaves(*shapes, dtype=torch.float32):
    """A tensor of each shape that needs a gradient."""
    return tuple(
        sample(*shape, dtype=dtype, seed=seed).requires_grad_() for seed, shape in enumerate(shapes)
    )


def derivatives(function, arguments, device, order=1):
    """The results, and each order's gradients of the sum of the squares of the order before."""
    arguments = make_arguments(arguments, device)
    wanted = [tensor for tensor in tensors_in(arguments) if tensor.requires_grad]
    orders = [tensors_in(function(*arguments))]
    while wanted and len(orders) <= order:
        loss = sum(tensor.square().mean() for tensor in orders[-1])
        goes_on = len(orders) < order
        orders.append(
            torch.autograd.grad(loss, wanted, create_graph=goes_on, materialize_grads=True)
        )
    return orders


def compare(compiled, eager, arguments, device, order=1):
    """Asserts that one call's `derivatives` are eager's, and returns its `Activity`."""
    expected = derivatives(eager, arguments, device, order)
    with recording() as activity:
        actual = derivatives(compiled, arguments, device, order)
    torch.testing.assert_close(actual, expected)
    assert [y.requires_grad for y in actual[0]] == [y.requires_grad for y in expected[0]]
    return activity


def train(compiled, eager, arguments, device, order=1):
    """Compares calls until all graphs are fused, and returns the last one's `Activity`.

    No group may refuse a node, or run in ATen.
    """
    # The graphs of each further order are made one call later.
    for _ in range(FIRST_FUSED_CALL + order - 1):
        activity = compare(compiled, eager, arguments, device, order)
        assert not activity.refusals
        assert activity.fallback_calls == 0
    assert activity.fused_calls > order
    return activity


def groups_of_autodiff(compiled):
    """The subgraphs of the groups in the forward graph, and of those in the backward graph."""
    code = _plan_of(compiled.get_debug_state()).code
    (forward,), (backward,) = code.differentiable_op_executor_states(), code.grad_executor_states()
    return _groups_in(_plan_of(forward).graph), _groups_in(_plan_of(backward).graph)


def _plan_of(state):
    (plan,) = state.execution_plans.values()
    return plan


def _groups_in(block):
    """Nothing outside them may make a tensor, but a branch or the backward graph's fallback."""
    allowed = {"prim::Constant", "prim::If", "prim::CallFunction", "prim::TupleUnpack"}
    groups = []
    for node in block.nodes():
        if node.kind().startswith("fusewire::"):
            groups.append(node.g("Subgraph"))
        elif any(isinstance(value.type(), torch.TensorType) for value in node.outputs()):
            assert node.kind() in allowed, f"{node.kind()} is outside the groups"
        for inner in node.blocks():
            groups += _groups_in(inner)
    return groups
