"""Halves the memory in which a forward pass saves the positions of max pooling's maxima."""

import operator

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

aten = torch.ops.aten

_POSITIONS_ARGUMENT = 7


def narrow_positions_of_maxima(graph: fx.Graph) -> None:
    """Of a joint graph. They pass through int32 on their way to the backward pass."""
    backward = aten.max_pool2d_with_indices_backward.default
    for node in graph.find_nodes(op="call_function", target=backward):
        height, width = node.args[1].meta["val"].shape[-2:]
        positions = node.args[_POSITIONS_ARGUMENT]
        fits = statically_known_true(height * width <= torch.iinfo(torch.int32).max)
        if fits and _is_backward(node) and _are_from_forward_pooling(positions):
            with graph.inserting_after(positions):
                narrow = _converted(positions, torch.int32, beside=positions)
            narrow.meta["recompute"] = CheckpointPolicy.MUST_SAVE
            with graph.inserting_before(node):
                wide = _converted(narrow, torch.int64, beside=node)
            wide.meta["partitioner_tag"] = "must_be_in_backward"
            node.update_arg(_POSITIONS_ARGUMENT, wide)


def _is_backward(node: fx.Node) -> bool:
    """A forward pass may hold derivatives too, as with `torch.func.grad`."""
    return node.meta.get("partitioner_tag") == "is_backward"


def _are_from_forward_pooling(positions: fx.Node) -> bool:
    return (
        positions.target is operator.getitem
        and positions.all_input_nodes[0].target is aten.max_pool2d_with_indices.default
        and not _is_backward(positions)
        and "recompute" not in positions.meta  # A user's checkpoint has its own plan.
    )


def _converted(node: fx.Node, dtype: torch.dtype, beside: fx.Node) -> fx.Node:
    """It belongs to the same pass, forward or backward, as `beside`."""
    converted = node.graph.call_function(aten._to_copy.default, (node,), {"dtype": dtype})
    converted.meta.update(beside.meta, val=node.meta["val"].to(dtype))
    return converted
