"""Keeps side effects out of the bodies that AOTAutograd traces, where it loses them or raises.

Such an effect is a print, the check that follows `torch.linalg.cholesky`, or a custom operator
that is registered as having one.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch._higher_order_ops.effects import _register_effectful_op, has_effects
from torch._library.effects import EffectType
from torch._subclasses.fake_tensor import maybe_get_fake_mode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fusewire._compile.bodies import body_of, higher_order_name, skip_dispatch


@contextlib.contextmanager
def keeping_linalg_checks() -> Iterator[None]:
    """PyTorch 2.11 does not count that check as an effect, so its tracer drops it as dead code."""
    check = torch.ops.aten._linalg_check_errors.default
    with contextlib.ExitStack() as stack:
        if not has_effects(check):
            stack.callback(_register_effectful_op(check, EffectType.ORDERED).destroy)
        yield


def inline_regions_with_effects(module: fx.GraphModule) -> str | None:
    """Changes a graph from Dynamo, and those within it.

    Gives the name of a branch or a loop with an effect, if there is one. That has no remedy.
    """
    is_effectful = functools.cache(_has_effects)
    for each in module.modules():
        if not isinstance(each, fx.GraphModule):
            continue
        for fetch in each.graph.find_nodes(op="get_attr"):
            body = body_of(fetch, each)
            if body is None or not is_effectful(body):
                continue
            for call in list(fetch.users):
                if (name := higher_order_name(call)) != "invoke_subgraph":
                    return name
                skip_dispatch(call)
            each.recompile()
    return None


class _EffectFinder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.has_found = False
        self.has_met_custom_operator = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.has_found |= has_effects(func)
        self.has_met_custom_operator |= func.namespace not in ("aten", "prim", "higher_order")
        return func(*args, **(kwargs or {}))


def _has_effects(body: fx.GraphModule) -> bool:
    """Dynamo's calls are Python's, so only running them shows their operators."""
    finder = _EffectFinder()
    for each in body.modules():
        if isinstance(each, fx.GraphModule):
            with contextlib.suppress(Exception):  # AOTAutograd will report it, if it matters.
                _run_on_examples(each, finder)
    return finder.has_found


def _run_on_examples(module: fx.GraphModule, finder: _EffectFinder) -> None:
    examples = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    mode: Any = next(filter(None, map(maybe_get_fake_mode, examples)))  # Dynamo's own.
    keeps_grad_mode = torch.set_grad_enabled(torch.is_grad_enabled())
    with mode, mode.shape_env.ignore_fresh_unbacked_symbols(), keeps_grad_mode:
        copies = tree_map_only(Tensor, _copy_of, examples)
        with finder:
            results = _needing_gradients(module(*copies))
            if results and finder.has_met_custom_operator:  # Its gradient may have an effect.
                given = list(map(torch.empty_like, results))
                torch.autograd.grad(results, _needing_gradients(copies), given, allow_unused=True)


def _copy_of(example: Tensor) -> Tensor:
    """It is no leaf, so a body may write to it."""
    return example.detach().requires_grad_(example.requires_grad).clone()


def _needing_gradients(tree: Any) -> list[Tensor]:
    return [each for each in tree_leaves(tree) if isinstance(each, Tensor) and each.requires_grad]
