"""Arithmetic on a graph's numbers, which must be Python's: unbounded, and with its exceptions."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch._ops import OperatorBase
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

aten = torch.ops.aten

# A remainder may add the divisor, so it needs one spare bit.
_LIMIT = 1 << 62
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)

# Their results do not depend on a tensor's strides or data.
SIZE_QUERIES = (aten.sym_size.int, aten.sym_numel.default)
_CHECKS = (
    aten._assert_scalar.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)


def are_small(*integers: int) -> bool:
    """Whether 64-bit arithmetic is exact on them."""
    return min(integers) > -_LIMIT and max(integers) < _LIMIT


def hint_of(number: int | torch.SymInt) -> int:
    """Its value while tracing, or 0 if that depends on data. `int` would make it static."""
    return int(number.node.hint or 0) if isinstance(number, torch.SymInt) else number


def is_arithmetic(node: fx.Node) -> bool:
    """Whether `node` is a Python function from numbers to a number."""
    return (
        node.op == "call_function"
        and not isinstance(node.target, OperatorBase)
        and all(isinstance(n.meta.get("val"), _NUMBERS) for n in (node, *node.all_input_nodes))
    )


def may_divide_by_zero(arithmetic: fx.Node) -> bool:
    if arithmetic.target not in (operator.floordiv, operator.mod, operator.truediv):
        return False
    divisor = arithmetic.args[1]
    example: Any = divisor.meta["val"] if isinstance(divisor, fx.Node) else divisor
    return not statically_known_true(example != 0)


def find_checked_numbers(graph: fx.Graph) -> set[fx.Node]:
    """Those that a check reads, directly or through arithmetic. Their formulas may take that check
    for granted."""
    checked: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        if node.target in _CHECKS or (node in checked and is_arithmetic(node)):
            checked.update(node.all_input_nodes)
    return checked


def formula_of(node: fx.Node) -> Any:
    """The SymPy expression of a node that gives a symbolic integer, or None."""
    example = node.meta.get("val")
    return example.node.expr if isinstance(example, torch.SymInt) else None


def predict_size(query: fx.Node, symbols: Mapping[Any, fx.Node], graph: fx.Graph) -> Any:
    """A size without its tensor: an `int`, or a new node of `graph` that computes it from symbols.

    Gives None if `query` asks for no size, or if `symbols` do not settle it.
    """
    formula = formula_of(query) if query.target in SIZE_QUERIES else None
    if formula is None or not formula.free_symbols <= symbols.keys():
        return None
    tracer = fx.proxy.GraphAppendingTracer(graph)
    proxies = {symbol: fx.Proxy(symbols[symbol], tracer) for symbol in formula.free_symbols}
    try:
        return tracer.create_arg(sympy_interp(PythonReferenceAnalysis, proxies, formula))
    except Exception:  # Some of SymPy's functions cannot be traced.
        return None
