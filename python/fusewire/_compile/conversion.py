"""Builds a TorchScript function from nodes of an FX graph of ATen operators."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import _C, fx
from torch._ops import OpOverload

from fusewire._compile.numbers import are_small

_TENSOR = _C.TensorType.get()
_INT = _C.IntType.get()
_FLOAT = _C.FloatType.get()
_BOOL = _C.BoolType.get()
_NUMBER = _C.NumberType.get()

# These agree with Python's while `numbers.are_small` holds of operands and result, and the divisor
# is not 0. A plan needs them to know how sizes are related. All other arithmetic is left to Python.
_ON_INTEGERS: dict[Any, str] = {
    operator.add: "aten::add",
    operator.sub: "aten::sub",
    operator.mul: "aten::mul",
    operator.floordiv: "aten::floordiv",
    operator.mod: "aten::remainder",
    operator.neg: "aten::neg",
    torch.sym_max: "prim::max",
    torch.sym_min: "prim::min",
}

_CONSTANTS = (bool, int, float, complex, str, torch.device, torch.dtype, torch.layout, type(None))
# In the order of their numbers.
_MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
)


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


def _typed_outputs(node: Any, types: list[Any]) -> list[Any]:
    return [value.setType(each) for value, each in zip(node.outputs(), types, strict=True)]


def _is_integer_arithmetic(node: fx.Node) -> bool:
    """Not if it has large operands already, as a hash has. Its result may still be an input."""

    def is_small_integer(operand: object) -> bool:
        example = operand.meta.get("val") if isinstance(operand, fx.Node) else operand
        if isinstance(example, torch.SymInt):
            example = example.node.hint or 0
        return type(example) is int and are_small(example)

    return node.target in _ON_INTEGERS and all(map(is_small_integer, node.args))


def _conversion_of_item(node: fx.Node) -> str:
    """The operator that gives a `Scalar` result, as of `item`, the type of the node's example."""
    kinds = {"int": "aten::Int", "float": "aten::Float"}
    wanted = str(_type_of(node.meta.get("val")))
    dtypes = [getattr(used.meta.get("val"), "dtype", None) for used in node.all_input_nodes]
    if wanted not in kinds or torch.uint64 in dtypes:
        raise Inconvertible
    return kinds[wanted]


def _resolves_to(call: Any, schema: Any) -> bool:
    """TorchScript finds an overload by the operands' types, and it must be this one.

    Only if ATen's `.Tensor` overload is given a number may it be the like `.Scalar` one.
    """
    try:
        found: Any = _C.parse_schema(call.schema())
    except RuntimeError:
        return False
    if found.overload_name == schema.overload_name:
        return bool(found == schema)
    has_number_for_tensor = any(
        _without_optional(argument.type) == _TENSOR and operand.type().isSubtypeOf(_NUMBER)
        for argument, operand in zip(schema.arguments, call.inputs(), strict=True)
    )
    return (
        has_number_for_tensor
        and [each.name for each in found.arguments] == [each.name for each in schema.arguments]
        and [each.type for each in found.returns] == [each.type for each in schema.returns]
    )


def items_of(node: fx.Node) -> list[fx.Node]:
    """The nodes that take a node's several results apart."""
    is_several = isinstance(node.meta.get("val"), tuple | list)
    return [user for user in node.users if is_several and user.target is operator.getitem]


class FunctionBuilder:
    """Takes calls of operators in order. Any other node that they use becomes an input.

    Arithmetic on integers is repeated within the function, so the caller must have done it without
    error, and must check `integers`.
    """

    def __init__(self, module: fx.GraphModule) -> None:
        self.inputs: list[fx.Node] = []
        self.nodes: list[fx.Node] = []  # Those that the function computes, in order.
        self.integers: list[fx.Node] = []  # Inputs, and results of arithmetic.
        self.is_empty = True
        self._module = module
        self._graph: Any = _C.Graph()
        self._values: dict[fx.Node, Any] = {}

    def add(self, node: fx.Node) -> None:
        """Also adds `items_of(node)`. After `Inconvertible`, the function does what it did."""
        example = node.meta.get("val")
        is_several = isinstance(example, tuple | list)
        if not isinstance(node.target, OpOverload):
            raise Inconvertible
        if is_several and len(items_of(node)) < len(node.users):
            raise Inconvertible
        try:
            results = self._call_operator(node.target, node)
        except (RuntimeError, TypeError) as error:  # As for an integer that int64 cannot hold.
            raise Inconvertible from error

        self.is_empty = False
        if not is_several:
            self._define(node, results[0] if results else self._graph.insertConstant(None))
            return
        self.nodes.append(node)
        if len(results) == 1 and isinstance(results[0].type(), _C.ListType):
            item_types = [results[0].type().getElementType()] * len(cast(Sequence[Any], example))
            results = self._insert("prim::ListUnpack", results, item_types)
        for item in items_of(node):
            self._define(item, results[cast(int, item.args[1])])

    def finish(self, outputs: Sequence[fx.Node], trains: bool) -> Callable[..., Any]:
        """A function from `inputs` to a list of `outputs`."""
        for node in outputs:
            self._graph.registerOutput(self._values[node])
        # See fuser/frontend/torchscript/direct_graph.h.
        maker: Any = _C.Graph()
        direct = maker.insertNode(maker.create("fusewire::DirectGraph", [], 1))
        direct.g_("Subgraph", self._graph).i_("train", trains)
        maker.registerOutput(direct.output().setType(_C.AnyType.get()))
        module: Any = _C._create_function_from_graph("make", maker)()
        return cast(Callable[..., Any], module._get_method("run"))

    def _define(self, node: fx.Node, value: Any) -> None:
        self._values[node] = value
        self.nodes.append(node)

    def _call_operator(self, target: OpOverload, node: fx.Node) -> list[Any]:
        schema: Any = target._schema
        if not schema.returns and not schema.is_mutable:
            raise Inconvertible  # It is a check or an effect, past which nothing may move.
        given = dict(zip((each.name for each in schema.arguments), node.args, strict=False))
        given |= node.kwargs
        operands = []
        for argument in schema.arguments:
            value = given.get(argument.name, argument.default_value)
            if argument.N is not None and isinstance(value, int):
                value = [value] * argument.N
            operands.append(self._argument(value, argument.type))

        types = [each.type for each in schema.returns]
        conversion = _conversion_of_item(node) if types == [_NUMBER] else None
        call = self._graph.create(schema.name, operands, len(types))
        if not _resolves_to(call, schema):
            call.destroy()
            raise Inconvertible
        results = _typed_outputs(self._graph.insertNode(call), types)
        if conversion is None:
            return results
        return self._insert(conversion, results, [_type_of(node.meta["val"])])

    def _insert(self, kind: str, operands: list[Any], types: list[Any]) -> list[Any]:
        node = self._graph.insertNode(self._graph.create(kind, operands, len(types)))
        return _typed_outputs(node, types)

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
            return self._insert("aten::Float", [value], [_FLOAT])[0]
        return value

    def _value_of(self, node: fx.Node) -> Any:
        if node in self._values:
            return self._values[node]
        example = node.meta.get("val")
        if node.op == "get_attr":
            example = operator.attrgetter(str(node.target))(self._module)
        elif node.target is operator.getitem and example is None:
            return self._graph.insertConstant(None)
        value_type = _type_of(example)
        if _is_integer_arithmetic(node):
            operands = [self._argument(operand, _INT) for operand in node.args]
            self._define(node, self._insert(_ON_INTEGERS[node.target], operands, [_INT])[0])
        else:
            self._values[node] = self._graph.addInput().setType(value_type)
            self.inputs.append(node)
        if value_type == _INT:
            self.integers.append(node)
        return self._values[node]
