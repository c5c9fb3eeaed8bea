"""Operators that have no lowering, but are defined by a few operators that fuse.

A definition agrees with the operator's kernel only for some layouts and dtypes. With others the
operator stays in the graph, and ATen runs it.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._ops import OperatorBase

from fusewire._compile.layouts import (
    has_contiguous_strides,
    is_only_channels_last,
    repeats_one_element,
)

aten = torch.ops.aten

# The kernels give channels-last results for such images, as the definitions do.
_KEEP_CHANNELS_LAST = (
    aten.mish_backward.default,
    aten._prelu_kernel.default,
    aten._prelu_kernel_backward.default,
)
_FOR_ANY_DTYPE = (
    *_KEEP_CHANNELS_LAST,
    aten._euclidean_dist.default,
    aten.diagonal_backward.default,
    aten.huber_loss_backward.default,
    aten.log_sigmoid_backward.default,
    aten.log_sigmoid_forward.default,
)
# In half precision, the kernels round at other steps than the definitions.
_FOR_FULL_PRECISION = (
    aten.addr.default,
    aten.binary_cross_entropy_backward.default,
    aten.glu_backward.default,
    aten.logit_backward.default,
    aten.smooth_l1_loss_backward.default,
    aten._weight_norm_interface.default,
)

_MEAN = 1  # As a loss's `reduction`.


def decompositions() -> Any:
    """The table for AOTAutograd."""
    definitions = get_decompositions([*_FOR_ANY_DTYPE, *_FOR_FULL_PRECISION])
    definitions[aten.smooth_l1_loss_backward.default] = _smooth_l1_loss_backward
    table: dict[Any, Callable[..., Any]] = {
        op: functools.partial(_decompose, op, definition) for op, definition in definitions.items()
    }
    # Dynamo writes `addcmul_` and its kin with this, and registers it only once it has.
    if hasattr(torch.ops.prims, "fma"):
        table[torch.ops.prims.fma.default] = lambda a, b, c: a * b + c
    return table


def _decompose(op: OperatorBase, definition: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    operands = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
    has_halves = any(each.dtype in (torch.float16, torch.bfloat16) for each in operands)
    if (has_halves and op in _FOR_FULL_PRECISION) or not _gives_eager_strides(op, operands):
        return NotImplemented
    return definition(*args, **kwargs)


def _gives_eager_strides(op: OperatorBase, operands: list[torch.Tensor]) -> bool:
    if op is aten.diagonal_backward.default:
        return True
    if all(has_contiguous_strides(each) or repeats_one_element(each) for each in operands):
        return True
    images = operands if op is aten.mish_backward.default else operands[:-1]  # Less the slopes.
    return op in _KEEP_CHANNELS_LAST and all(map(is_only_channels_last, images))


def _smooth_l1_loss_backward(
    gradient: torch.Tensor, source: torch.Tensor, target: torch.Tensor, reduction: int, beta: float
) -> torch.Tensor:
    """PyTorch's own definition gives 0 for a NaN."""
    error = source - target
    slope = torch.where(error.abs() >= beta, torch.where(error > 0, 1, -1), error / beta)
    return slope * (gradient / source.numel() if reduction == _MEAN else gradient)
