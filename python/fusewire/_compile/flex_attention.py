"""Spells out `flex_attention` in ATen's operators, in a way that a plan makes one kernel of."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._higher_order_ops.flex_attention import flex_attention

from fusewire._compile.numbers import hint_of

_library = torch.library.Library("fusewire", "FRAGMENT")
# `products` are those of the queries and the keys, and `scores` follow from them.
_library.define(
    "flex_attention(Tensor query, Tensor key, Tensor value, Tensor products, Tensor scores,"
    " Tensor mask) -> Tensor"
)


def _attend(
    query: Tensor, _key: Tensor, value: Tensor, _products: Tensor, scores: Tensor, mask: Tensor
) -> Tensor:
    weights = torch.ops.aten._safe_softmax(torch.where(mask, scores, -torch.inf), -1)
    result: Tensor = weights.to(query.dtype) @ _for_each_head(value, query)
    return result


_library.impl("flex_attention", _attend, "CompositeExplicitAutograd")
# Autograd then records the operators within it.
_library.impl("flex_attention", torch.library.fallthrough_kernel, "Autograd")


def expand_flex_attention(module: fx.GraphModule, always: bool = False) -> None:
    """Changes a graph that is yet to be traced, and those within it.

    Unless `always`, PyTorch keeps the calls with gradients or under autocast.
    """
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            calls = each.graph.find_nodes(op="call_function", target=flex_attention)
            for node in calls:
                _replace(node, each, always)
            if calls:
                each.recompile()


def _replace(node: fx.Node, module: fx.GraphModule, always: bool) -> None:
    """The new target holds the two functions, since export lets only an operator take a graph."""
    arguments: Any = node.args
    query, key, value, fetch_modify, (*blocks, fetch_mask), *rest = arguments
    modify, mask = (getattr(module, fetch.target) for fetch in (fetch_modify, fetch_mask))

    def attend(operands: Sequence[Any], blocks: Sequence[Any], *rest: Any) -> Any:
        others = modify, (*blocks, mask), *rest
        as_given = flex_attention(*operands, *others)
        values: Tensor = as_given[0]
        if not always and (values.requires_grad or torch.is_autocast_enabled(values.device.type)):
            return as_given
        with torch.autocast(values.device.type, enabled=False):
            as_autocast = [each.to(values.dtype) for each in operands]
            result, *statistics = _spell_out(*as_autocast, *others)
        result = _in_order_of(values, result)
        if not always:  # Symbolic strides would keep PyTorch's call in the graph that is saved.
            result = result.as_strided(values.shape, values.stride())
        return result, *statistics

    node.target, node.args = attend, ((query, key, value), blocks, *rest)


def _spell_out(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    modify: Callable[..., Tensor],
    block_mask: tuple[Any, ...],
    scale: float,
    _kernel_options: dict[str, Any],
    read_by_modify: tuple[Any, ...] = (),
    read_by_mask: tuple[Any, ...] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """Like eager, it asks the mask's function, and not its lists of blocks.

    The results after the first are statistics of the scores, in bits.
    """
    key, value = (each.expand(query.size(0), -1, -1, -1) for each in (key, value))
    wide = torch.promote_types(query.dtype, torch.float32)
    products = query.to(wide) @ _for_each_head(key, query).to(wide).mT
    indices = [torch.arange(size, device=query.device) for size in products.shape]
    with TransformGetItemToIndex():
        scores = _over_scores(lambda *each: modify(*each, *read_by_modify), takes_score=True)(
            products * scale, *indices
        )
        mask = _over_scores(lambda *each: block_mask[-1](*each, *read_by_mask))(*indices)
    result = torch.ops.fusewire.flex_attention(query, key, value, products, scores, mask)
    seen = torch.where(mask, scores.to(wide), -torch.inf)
    return result, seen.logsumexp(-1) / math.log(2), seen.amax(-1) / math.log(2)


def _in_order_of(model: Tensor, tensor: Tensor) -> Tensor:
    """Dense, with its dimensions in memory as those of `model` are."""
    order = sorted(range(model.dim()), key=lambda dimension: -hint_of(model.stride()[dimension]))
    return tensor.permute(order).contiguous().movedim(tuple(range(model.dim())), order)


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    batch, heads, positions, features = shared.shape
    repeated = shared.unsqueeze(2).expand(-1, -1, query.size(1) // heads, -1, -1)
    return repeated.reshape(batch, query.size(1), positions, features)


def _over_scores(
    function: Callable[..., Tensor], takes_score: bool = False
) -> Callable[..., Tensor]:
    """From a function of four numbers to one of four vectors, with a dimension for each."""
    for dimension in reversed(range(4)):
        of_indices = tuple(0 if other == dimension else None for other in range(4))
        function = torch.vmap(function, (0, *of_indices) if takes_score else of_indices)
    return function
