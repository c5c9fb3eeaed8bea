"""Builds a TorchScript function from nodes of an FX graph of ATen operators."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import _C, fx
from torch._ops import OpOverload

_TENSOR = _C.TensorType.get()
_INT = _C.IntType.get()
_FLOAT = _C.FloatType.get()
_BOOL = _C.BoolType.get()
_NUMBER = _C.NumberType.get()

# TorchScript's arithmetic on numbers is Python's.
_ON_NUMBERS = {
    operator.add: "aten::add",
    operator.sub: "aten::sub",
    operator.mul: "aten::mul",
    operator.truediv: "aten::div",
    operator.floordiv: "aten::floordiv",
    operator.mod: "aten::remainder",
    operator.neg: "aten::neg",
    operator.eq: "aten::eq",
    operator.ne: "aten::ne",
    operator.lt: "aten::lt",
    operator.le: "aten::le",
    operator.gt: "aten::gt",
    operator.ge: "aten::ge",
    math.ceil: "aten::ceil",
    math.floor: "aten::floor",
    torch.sym_float: "aten::Float",
    torch.sym_max: "prim::max",
    torch.sym_min: "prim::min",
    torch.sym_not: "aten::__not__",
}

_CONSTANTS = (bool, int, float, complex, str, torch.device, torch.dtype, torch.layout, type(None))
# In the order of their numbers.
_MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
)

_function_numbers = itertools.count()


class Inconvertible(Exception):
    """TorchScript cannot say what a node does, so Python must run it."""


def _type_of(example: object) -> Any:
    for kinds, jit_type in (
        (torch.Tensor, _TENSOR),
        (bool | torch.SymBool, _BOOL),
        (int | torch.SymInt, _INT),
        (float | torch.SymFloat, _FLOAT),
    ):
        if isinstance(example, kinds):
            return jit_type
    raise Inconvertible


def _without_optional(jit_type: Any) -> Any:
    return jit_type.getElementType() if isinstance(jit_type, _C.OptionalType) else jit_type


def items_of(node: fx.Node) -> list[fx.Node]:
    """The nodes that take a node's several results apart."""
    is_several = isinstance(node.meta.get("val"), tuple | list)
    return [user for user in node.users if is_several and user.target is operator.getitem]


class FunctionBuilder:
    """Takes nodes in order. Any other node that they use becomes an input."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.inputs: list[fx.Node] = []
        self.nodes: list[fx.Node] = []  # Those that have a value of their own here.
        self.is_empty = True
        self._module = module
        self._graph: Any = _C.Graph()
        self._values: dict[fx.Node, Any] = {}

    def add(self, node: fx.Node) -> None:
        """Also adds `items_of(node)`. After `Inconvertible`, the function does what it did."""
        example = node.meta.get("val")
        if isinstance(example, tuple | list) and len(items_of(node)) < len(node.users):
            raise Inconvertible
        if isinstance(node.target, OpOverload):
            results = self._call_operator(node.target, node)
        elif node.target in _ON_NUMBERS:
            operands = [self._argument(operand, None) for operand in node.args]
            results = self._call(_ON_NUMBERS[node.target], operands, [_type_of(example)])
        else:
            raise Inconvertible

        self.is_empty = False
        if not isinstance(example, tuple | list):
            self._define(node, results[0] if results else self._graph.insertConstant(None))
            return
        if len(results) == 1 and isinstance(results[0].type(), _C.ListType):
            item_types = [results[0].type().getElementType()] * len(example)
            results = self._insert("prim::ListUnpack", results, item_types)
        for item in items_of(node):
            self._define(item, results[cast(int, item.args[1])])

    def finish(self, outputs: Sequence[fx.Node], trains: bool) -> Any:
        """A function from `inputs` to a tuple of `outputs`."""
        for node in outputs:
            self._graph.registerOutput(self._values[node])
        # See fuser/runtime/direct_graph.h.
        wrapper: Any = _C.Graph()
        inputs = [wrapper.addInput().setType(value.type()) for value in self._graph.inputs()]
        call = wrapper.insertNode(wrapper.create("fusewire::DirectGraph", inputs, len(outputs)))
        call.g_("Subgraph", self._graph).i_("value", next(_function_numbers)).i_("train", trains)
        for inner, outer in zip(self._graph.outputs(), call.outputs(), strict=True):
            outer.setType(inner.type())
        together = wrapper.insertNode(wrapper.create("prim::TupleConstruct", list(call.outputs())))
        together.output().setType(_C.TupleType([value.type() for value in call.outputs()]))
        wrapper.registerOutput(together.output())
        return _C._create_function_from_graph("compiled", wrapper)

    def _define(self, node: fx.Node, value: Any) -> None:
        self._values[node] = value
        self.nodes.append(node)

    def _call_operator(self, target: OpOverload, node: fx.Node) -> list[Any]:
        schema: Any = target._schema
        given = dict(zip((each.name for each in schema.arguments), node.args, strict=False))
        given |= node.kwargs
        operands = []
        for argument in schema.arguments:
            value = given.get(argument.name, argument.default_value)
            if argument.N is not None and isinstance(value, int):
                value = [value] * argument.N
            operands.append(self._argument(value, argument.type))
        names = [argument.name for argument in schema.arguments]
        results = self._call(schema.name, operands, [each.type for each in schema.returns], names)
        if len(results) == 1 and results[0].type() == _NUMBER:  # As `item` gives.
            return [self._converted(results[0], _type_of(node.meta.get("val")))]
        return results

    def _call(
        self, kind: str, operands: list[Any], types: list[Any], names: list[str] | None = None
    ) -> list[Any]:
        """TorchScript finds the overload by the operands' types. It must have these argument names.

        So a `.Tensor` overload that is given a number becomes the `.Scalar` one.
        """
        node = self._graph.insertNode(self._graph.create(kind, operands, len(types)))
        text = node.schema()
        found = None if text == "(no schema)" else _C.parse_schema(text)
        if (
            found is None
            or [each.type for each in found.returns] != types
            or (names is not None and [each.name for each in found.arguments] != names)
        ):
            node.destroy()
            raise Inconvertible
        return [value.setType(each) for value, each in zip(node.outputs(), types, strict=True)]

    def _insert(self, kind: str, operands: list[Any], types: list[Any]) -> list[Any]:
        node = self._graph.insertNode(self._graph.create(kind, operands, len(types)))
        return [value.setType(each) for value, each in zip(node.outputs(), types, strict=True)]

    def _argument(self, given: Any, wanted: Any) -> Any:
        wanted = _without_optional(wanted)
        if isinstance(given, tuple | list):
            if not isinstance(wanted, _C.ListType):
                raise Inconvertible
            items = [self._argument(item, wanted.getElementType()) for item in given]
            if not all(item.type().isSubtypeOf(wanted.getElementType()) for item in items):
                raise Inconvertible
            return self._insert("prim::ListConstruct", items, [wanted])[0]
        if isinstance(given, fx.Node):
            value = self._value_of(given)
        elif isinstance(given, torch.memory_format):
            value = self._graph.insertConstant(_MEMORY_FORMATS.index(given))
        elif isinstance(given, _CONSTANTS):
            value = self._graph.insertConstant(given)
        else:
            raise Inconvertible
        if value.type() == _BOOL and wanted in (_NUMBER, _TENSOR):
            # To ATen it is a number, though not to TorchScript.
            return self._insert("prim::unchecked_cast", [value], [_NUMBER])[0]
        if wanted == _FLOAT and value.type() == _INT:
            return self._converted(value, _FLOAT)
        return value

    def _converted(self, number: Any, wanted: Any) -> Any:
        kinds = {"int": "aten::Int", "float": "aten::Float"}
        if str(wanted) not in kinds:
            raise Inconvertible
        return self._insert(kinds[str(wanted)], [number], [wanted])[0]

    def _value_of(self, node: fx.Node) -> Any:
        if node in self._values:
            return self._values[node]
        example = node.meta.get("val")
        if node.op == "get_attr":
            example = operator.attrgetter(str(node.target))(self._module)
        elif node.target is operator.getitem and example is None:
            return self._graph.insertConstant(None)
        input_type = _type_of(example)
        self._values[node] = self._graph.addInput().setType(input_type)
        self.inputs.append(node)
        return self._values[node]
