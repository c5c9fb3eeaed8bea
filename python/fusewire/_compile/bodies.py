"""The operators of control flow, whose bodies are graphs that compile like any other."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch._ops import HigherOrderOperator

# At run time these only call their bodies, so any function can stand in for one.
CONTROL_FLOW = frozenset(
    (
        "associative_scan",
        "cond",
        "invoke_subgraph",
        "map_impl",
        "scan",
        "while_loop",
        "while_loop_stack_output",
    )
)


def higher_order_name(node: fx.Node) -> str | None:
    """None unless `node` calls a higher-order operator."""
    return node.target.name() if isinstance(node.target, HigherOrderOperator) else None


def body_of(node: fx.Node, module: fx.GraphModule) -> fx.GraphModule | None:
    """The graph that `node` fetches from `module`, if only control flow uses it."""
    if node.op != "get_attr" or not CONTROL_FLOW.issuperset(map(higher_order_name, node.users)):
        return None
    attribute = getattr(module, str(node.target), None)
    return attribute if isinstance(attribute, fx.GraphModule) else None


@dataclasses.dataclass(frozen=True)
class Loop:
    """The arguments of a loop, as `LoopForm` in fuser/frontend/common/loop_actions.h has them."""

    bodies: Sequence[fx.Node]
    carried: Sequence[Any]
    sequences: Sequence[Any]
    captures: Sequence[Any]


def loop_of(node: fx.Node) -> Loop | None:
    """None unless `node` is a loop that a program can hold."""
    arguments: Any = node.args
    match higher_order_name(node), arguments:
        case "while_loop", (condition, body, carried, captures) if not node.kwargs:
            return Loop((condition, body), carried, (), captures)
        case "scan", (body, carried, sequences, captures) if sequences and not node.kwargs:
            return Loop((body,), carried, sequences, captures)
        case "map_impl", (body, sequences, captures) if sequences and not node.kwargs:
            return Loop((body,), (), sequences, captures)
    return None


def skip_dispatch(node: fx.Node) -> None:
    """Has a branch or a region call its body directly. Dispatch costs more than most kernels."""
    match higher_order_name(node):
        case "cond":
            node.target = _branch
        case "invoke_subgraph":
            body, _identifier, *operands = node.args
            node.op, node.target, node.args = "call_method", "__call__", (body, *operands)


def _branch(
    condition: Any, then: Callable[..., Any], otherwise: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    return then(*operands) if condition else otherwise(*operands)
