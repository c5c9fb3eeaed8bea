"""The tensors of a training step that no user sees, and that a program may store as it likes.

They are the activations that a forward pass saves, and what the pieces of a pass hand on. With
eager's layout each image would be transposed there and back. Whoever reads one restores it first,
which in a plan costs nothing.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten


@dataclasses.dataclass
class PrivateValues:
    any_layout: set[fx.Node] = dataclasses.field(default_factory=set)  # Eager's is contiguous.
    any_width: set[fx.Node] = dataclasses.field(default_factory=set)  # Eager's is int64.

    def restoring_calls(self, node: fx.Node) -> list[tuple[OpOverload, tuple[Any, ...]]]:
        """The operators that give eager's tensor in turn, each with its further arguments."""
        calls: list[tuple[OpOverload, tuple[Any, ...]]] = []
        if node in self.any_layout:
            calls.append((aten.contiguous.default, ()))
        if node in self.any_width:
            calls.append((aten.to.dtype, (torch.int64,)))
        return calls

    def restore(self, node: fx.Node, copy: fx.Node) -> fx.Node:
        """Adds those calls to the graph of `copy`, which stands for `node`."""
        for target, arguments in self.restoring_calls(node):
            copy = copy.graph.call_function(target, (copy, *arguments))
        return copy


def find_private_values(
    graph: fx.Graph, visible: Sequence[Any], saved: Sequence[fx.Node] = ()
) -> PrivateValues:
    """`visible` are the outputs that users see, and `saved` the inputs from a forward pass."""
    tensors = {node: example for node in graph.nodes if (example := _example_of(node)) is not None}
    shown = {_memory_of(tensors[node]) for node in visible if node in tensors}
    owners: dict[int, fx.Node] = {}
    for node, tensor in tensors.items():
        owners.setdefault(_memory_of(tensor), node)
    computed = [
        node
        for memory, node in owners.items()
        if node.op == "call_function" and memory not in shown
    ]

    private = PrivateValues()
    for node in filter(tensors.__contains__, (*computed, *saved)):
        tensor = tensors[node]
        if tensor.is_cpu and tensor.dim() == 4 and _counts_as_contiguous(tensor):
            private.any_layout.add(node)
        if tensor.dtype == torch.int64 and (node.op == "placeholder" or _is_from_pooling(node)):
            private.any_width.add(node)
    return private


def has_ambiguous_image(examples: Sequence[Any]) -> bool:
    """As one of a single channel, which may be both contiguous and channels-last.

    Tracing may then give other layouts to results than ATen's kernels do.
    """
    images = [each for each in examples if _has_strides(each) and each.dim() == 4]
    return any(_counts_as_contiguous(each) and _has_odd_idle_stride(each) for each in images)


def _has_strides(example: Any) -> bool:
    is_tensor = isinstance(example, torch.Tensor)
    return is_tensor and example.layout == torch.strided and not example.is_nested


def _example_of(node: fx.Node) -> Any:
    example = node.meta.get("val")
    return example if _has_strides(example) else None


def _memory_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _is_from_pooling(node: fx.Node) -> bool:
    return any(used.target is aten.max_pool2d_with_indices.default for used in node.all_input_nodes)


def _counts_as_contiguous(tensor: torch.Tensor) -> bool:
    """It adds no guard on symbolic sizes."""
    return bool(torch._prims_common.is_contiguous_or_false(tensor))


def _has_odd_idle_stride(tensor: torch.Tensor) -> bool:
    sizes, strides = (*tensor.shape, 1), (*tensor.stride(), 1)
    return any(
        not statically_known_true(strides[dim] == strides[dim + 1] * sizes[dim + 1])
        for dim in range(tensor.dim())
        if statically_known_true(sizes[dim] == 1)
    )
