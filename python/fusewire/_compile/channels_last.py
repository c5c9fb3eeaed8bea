"""Keeps the images of a convolutional network channels-last from its forward pass to its backward.

A plan chooses the layouts of its own intermediates, but gives its outputs eager's. The activations
that a forward pass saves are outputs, so each would be transposed there and back. No user sees
them, and a plan binds to any strides, so it is enough to change the graph's operators.
"""

import operator

import torch
from torch import fx
from torch._ops import OpOverload

from fusewire._compile.layouts import has_ambiguous_strides, has_contiguous_strides
from fusewire._compile.numbers import SIZE_QUERIES

aten = torch.ops.aten

# Like pointwise operators, these give the same values for any strides of their operands.
_INDIFFERENT = {
    aten._adaptive_avg_pool2d,
    aten._adaptive_avg_pool2d_backward,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten._to_copy,
    aten.avg_pool2d,
    aten.avg_pool2d_backward,
    aten.cat,
    aten.constant_pad_nd,
    aten.convolution,
    aten.convolution_backward,
    aten.detach,
    aten.hardswish,
    aten.hardswish_backward,
    aten.hardtanh_backward,
    aten.max_pool2d_with_indices,
    aten.max_pool2d_with_indices_backward,
    aten.mean,
    aten.native_batch_norm_backward,
    aten.sum,
}
# The position of the source among their arguments.
_CONVOLUTIONS = {aten.convolution.default: 0, aten.convolution_backward.default: 1}


def keep_images_channels_last(graph: fx.Graph) -> None:
    """Of a joint graph. Its outputs, and operators that may care, still see eager's strides."""
    if _has_ambiguous_image(graph):
        return
    changed: set[fx.Node] = set()  # Eager has these contiguous, and they may no longer be.
    copies: dict[fx.Node, fx.Node] = {}  # In the layout that the original does not have.

    def copy_of(node: fx.Node, memory_format: torch.memory_format) -> fx.Node:
        if node in copies:
            return copies[node]
        if node.target is aten.detach.default and node in changed:
            # It must share memory with what it detaches.
            original = copy_of(node.all_input_nodes[0], memory_format)
            with graph.inserting_after(node):
                copies[node] = graph.call_function(aten.detach.default, (original,))
        else:
            with graph.inserting_after(_last_of_inputs(graph, node)):
                copies[node] = graph.call_function(
                    aten.clone.default, (node,), {"memory_format": memory_format}
                )
        copies[node].meta.update(node.meta)
        return copies[node]

    for node in list(graph.nodes):
        if not _is_indifferent(node):
            for used in filter(changed.__contains__, node.all_input_nodes):
                node.replace_input_with(used, copy_of(used, torch.contiguous_format))
            continue
        position = _CONVOLUTIONS.get(node.target)
        source = None if position is None else node.args[position]
        if isinstance(source, fx.Node) and source not in changed and _repays_a_copy(source, node):
            node.update_arg(position, copy_of(source, torch.channels_last))
        elif changed.isdisjoint(node.all_input_nodes):
            continue
        # Only a reduction has fewer dimensions than an image, and its result is contiguous.
        if any(tensor.dim() >= 4 for tensor in _results_of(node)):
            changed.add(node)


def _has_ambiguous_image(graph: fx.Graph) -> bool:
    """Among its inputs. Tracing may then give other layouts to results than ATen's kernels do."""
    primals = [node for node in graph.find_nodes(op="placeholder") if "primals" in node.name]
    inputs = [tensor for node in primals for tensor in _results_of(node)]
    return any(tensor.dim() == 4 and has_ambiguous_strides(tensor) for tensor in inputs)


def _last_of_inputs(graph: fx.Graph, node: fx.Node) -> fx.Node:
    """`node`, or if that is a placeholder, the last of those."""
    return graph.find_nodes(op="placeholder")[-1] if node.op == "placeholder" else node


def _results_of(node: fx.Node) -> list[torch.Tensor]:
    example = node.meta.get("val")
    results = example if isinstance(example, tuple | list) else [example]
    return [result for result in results if isinstance(result, torch.Tensor)]


def _repays_a_copy(source: fx.Node, convolution: fx.Node) -> bool:
    if source.op == "placeholder" and convolution.target is aten.convolution_backward.default:
        return False  # The copy would be saved, while the caller holds the original.
    (image,) = _results_of(source)
    is_image = image.dim() == 4 and image.is_floating_point()
    return image.is_cpu and is_image and has_contiguous_strides(image)


def _is_indifferent(node: fx.Node) -> bool:
    if node.target is operator.getitem or node.target in SIZE_QUERIES:
        return True
    if not isinstance(node.target, OpOverload) or node.target._schema.is_mutable:
        return False
    is_known = node.target.overloadpacket in _INDIFFERENT or _is_plain_pointwise(node.target)
    return is_known and all(map(has_contiguous_strides, _results_of(node)))


def _is_plain_pointwise(op: OpOverload) -> bool:
    """A user's operator may have the tag, and yet a kernel that needs contiguous operands."""
    return (
        op.namespace == "aten"
        and torch.Tag.pointwise in op.tags
        and torch.Tag.nondeterministic_seeded not in op.tags
        and not op.is_view
    )
