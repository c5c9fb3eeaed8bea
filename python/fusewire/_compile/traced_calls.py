"""Describes a call's tensors as tracing saw them, from which a plan foresees its results.

tensorexpr/operators/steps/traced_operator.h says what becomes of it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from fusewire._compile.numbers import hint_of


def describe_trace(
    target: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], example: Any
) -> dict[str, Any] | None:
    """None unless it takes only dense CPU tensors, and gives only those or lists of them."""
    schema: Any = target._schema
    named = [kwargs.get(parameter.name) for parameter in schema.arguments[len(args) :]]
    nodes: list[fx.Node] = []
    fx.map_arg([*args, *named], nodes.append)
    results = [example] if len(schema.returns) == 1 else list(example or ())
    taken = [n.meta.get("val") for n in nodes if isinstance(n.meta.get("val"), torch.Tensor)]
    lists = [len(each) if isinstance(each, tuple | list) else None for each in results]
    given = tree_leaves(results)
    if not all(map(_is_dense_on_cpu, taken + given)):
        return None
    return {
        "arguments": list(map(_describe_tensor, taken)),
        "results": list(map(_describe_tensor, given)),
        "lists": lists,
    }


def _is_dense_on_cpu(example: object) -> bool:
    return (
        isinstance(example, torch.Tensor)
        and example.is_cpu
        and example.layout == torch.strided
        and not example.is_nested
    )


def _describe_tensor(example: Any) -> dict[str, Any]:
    return {
        "dtype": str(example.dtype).removeprefix("torch."),
        "sizes": [[hint_of(size), _formula_of(size)] for size in example.shape],
        "strides": list(map(hint_of, example.stride())),
    }


def _formula_of(size: int | torch.SymInt) -> str:
    """Empty for a static size."""
    if isinstance(size, int) or not size.node.expr.free_symbols:
        return ""
    return str(sympy.srepr(size.node.expr))
