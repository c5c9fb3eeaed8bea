"""Describes nodes of an FX graph of ATen operators as fuser/frontend/fx/importer.h reads them."""

import operator
import struct
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import _C, fx
from torch._ops import OpOverload

from fusewire._compile.bodies import Loop, body_of, higher_order_name, loop_of
from fusewire._compile.numbers import are_small, hint_of
from fusewire._compile.packs import describe_member, is_member, pack_of
from fusewire._compile.private_values import PrivateValues
from fusewire._compile.traced_calls import describe_trace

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

_ENUMERATORS: dict[object, int] = {
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}

_INT64 = range(-(1 << 63), 1 << 63)


class Inconvertible(Exception):
    """No program can say what a node does, so Python must run it."""


def items_of(node: fx.Node) -> list[fx.Node]:
    """The nodes that take a node's several results apart."""
    is_several = isinstance(node.meta.get("val"), tuple | list)
    return [user for user in node.users if is_several and user.target is operator.getitem]


class ProgramWriter:
    """Takes calls of operators in order. Any other node that they use becomes an input.

    Arithmetic on integers is repeated within the program, so the caller must have done it without
    error, and must check `integers`.
    """

    def __init__(self, module: fx.GraphModule, private: PrivateValues) -> None:
        # The program's inputs are its tensors, its members of packs, and then its numbers.
        self.tensors: list[fx.Node] = []
        self.members: list[fx.Node] = []
        self.numbers: list[fx.Node] = []
        self.nodes: list[fx.Node] = []  # Those that the program computes, in order.
        self.targets: dict[fx.Node, fx.Node] = {}  # The members in which some of those are stored.
        self.integers: list[fx.Node] = []  # Inputs, and results of arithmetic.
        self.bodies: dict[fx.Node, fx.GraphModule] = {}  # Of loops, by the nodes that fetch them.
        self.is_empty = True
        self._module = module
        self._private = private
        self._inputs: dict[fx.Node, int] = {}
        self._values: list[dict[str, Any]] = []
        self._instructions: list[dict[str, Any]] = []
        self._sources: dict[str, int] = {}
        self._ids: dict[fx.Node, int] = {}

    def add(self, node: fx.Node) -> None:
        """Also adds `items_of(node)`. After `Inconvertible`, the program does what it did."""
        example = node.meta.get("val")
        is_several = isinstance(example, tuple | list)
        if is_several and len(items_of(node)) < len(node.users):
            raise Inconvertible
        if isinstance(node.target, OpOverload):
            results = self._call(node.target, node, node.args, example)
        elif higher_order_name(node) == "with_effects":
            results = self._call_with_effects(node)
        elif is_several and (loop := loop_of(node)):
            results = self._loop(loop, node)
        else:
            raise Inconvertible

        self.is_empty = False
        if not is_several:
            self._define(node, results[0] if results else self._constant(None))
            return
        self.nodes.append(node)
        if len(results) == 1 and isinstance(listed := self._values[results[0]]["type"], list):
            item_types = [listed[1]] * len(cast(Sequence[Any], example))
            results = self._emit({"unpack": True}, results, item_types)
        for item in items_of(node):
            self._define(item, results[cast(int, item.args[1])])

    def packs(self) -> list[fx.Node]:
        """The caller passes them after the tensors."""
        return list(dict.fromkeys(map(pack_of, (*self.members, *self.targets.values()))))

    def finish(self, outputs: Sequence[fx.Node]) -> dict[str, Any]:
        packs = self.packs()
        return {
            "values": self._values,
            "inputs": [self._inputs[node] for node in self.tensors + self.members + self.numbers],
            "nodes": self._instructions,
            "outputs": [self._ids[node] for node in (*outputs, *self.targets)],
            "packs": {
                "count": len(packs),
                "read": [describe_member(node, packs) for node in self.members],
                "stored": [describe_member(node, packs) for node in self.targets.values()],
            },
            "any_layout": [self._ids[n] for n in outputs if n in self._private.any_layout],
            "any_width": [self._ids[n] for n in outputs if n in self._private.any_width],
            "sources": list(self._sources),
        }

    def _define(self, node: fx.Node, value: int) -> None:
        self._ids[node] = value
        self.nodes.append(node)

    def _call(
        self, target: OpOverload, node: fx.Node, args: Sequence[Any], example: Any
    ) -> list[int]:
        """`example` is that of the results."""
        schema: Any = target._schema
        is_foreign = target.namespace not in ("aten", "prims")
        if not schema.returns and not schema.is_mutable and not is_foreign:
            raise Inconvertible  # It is a check or an effect, past which nothing may move.
        if not _C._dispatch_has_kernel(target.name()):
            raise Inconvertible
        types = [_describe_type(each.type) for each in schema.returns]
        if types == ["number"]:
            types = [_type_of_item(node)]
        operands = self._operands(target, args, node.kwargs)

        instruction: dict[str, Any] = {"call": [schema.name, schema.overload_name]}
        if is_foreign and (traced := describe_trace(target, args, node.kwargs, example)):
            instruction["traced"] = traced
        return self._emit(instruction | self._source_of(node), operands, types)

    def _call_with_effects(self, node: fx.Node) -> list[int]:
        """A program keeps such calls in order, so the token just passes through."""
        token, target, *args = cast(Any, node.args)
        if not isinstance(target, OpOverload) or target.namespace == "aten":
            raise Inconvertible
        examples = node.meta["val"][1:]
        if any(isinstance(each, tuple | list) for each in examples):
            raise Inconvertible
        passed = self._value_of(token)
        results = self._call(target, node, args, examples if len(examples) > 1 else examples[0])
        return [passed, *(results or [self._constant(None)])]

    def _source_of(self, node: fx.Node) -> dict[str, Any]:
        source = node.meta.get("stack_trace")
        if not source:
            return {}
        return {"source": self._sources.setdefault(_encodable(source), len(self._sources))}

    def _loop(self, loop: Loop, node: fx.Node) -> list[int]:
        bodies = {}
        for fetch in loop.bodies:
            if (body := body_of(fetch, self._module)) is None:
                raise Inconvertible
            bodies[fetch] = body
        instruction = {
            "loop": f"higher_order::{higher_order_name(node)}",
            "carried": len(loop.carried),
            "sequences": len(loop.sequences),
            "bodies": [_describe_body(bodies[fetch]) for fetch in loop.bodies],
        }
        types = list(map(_type_of, node.meta["val"]))
        given = (*loop.carried, *loop.sequences, *loop.captures)
        operands = [self._argument(each, "Any") for each in given]
        self.bodies |= bodies
        return self._emit(instruction | self._source_of(node), operands, types)

    def describe_whole(self) -> dict[str, Any]:
        """The module as one program, whose inputs are its placeholders."""
        graph = self._module.graph
        inputs = graph.find_nodes(op="placeholder")
        for node in inputs:
            self._value_of(node)
        for node in graph.nodes:
            if node.op == "call_function" and node not in self._ids:
                self.add(node)
        given: Any = graph.output_node().args[0]
        outputs = list(given) if isinstance(given, tuple | list) else [given]
        if len(self._inputs) > len(inputs) or not all(each in self._ids for each in outputs):
            raise Inconvertible
        return self.finish(outputs) | {"inputs": [self._inputs[node] for node in inputs]}

    def _operands(self, target: OpOverload, args: Sequence[Any], kwargs: Any) -> list[int]:
        parameters: Any = target._schema.arguments
        given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
        operands = []
        for parameter in parameters:
            value = given.get(parameter.name, parameter.default_value)
            if parameter.N is not None and isinstance(value, int):
                value = [value] * parameter.N
            operands.append(self._argument(value, _describe_type(parameter.type)))
        return operands

    def _emit(self, instruction: dict[str, Any], inputs: list[int], types: list[Any]) -> list[int]:
        outputs = [self._new_value(type=each) for each in types]
        self._instructions.append(instruction | {"inputs": inputs, "outputs": outputs})
        return outputs

    def _new_value(self, **fields: Any) -> int:
        self._values.append(fields)
        return len(self._values) - 1

    def _constant(self, value: object) -> int:
        value_type, constant = _describe_constant(value)
        return self._new_value(type=value_type, constant=constant)

    def _argument(self, given: Any, wanted: Any) -> int:
        if wanted[0] == "Optional":
            wanted = wanted[1]
        if isinstance(given, tuple | list):
            if wanted[0] != "List":
                raise Inconvertible
            items = [self._argument(item, wanted[1]) for item in given]
            if wanted[1] == "Tensor" and any(self._values[i]["type"] != "Tensor" for i in items):
                raise Inconvertible
            return self._emit({"list": True}, items, [wanted])[0]
        value = self._value_of(given) if isinstance(given, fx.Node) else self._constant(given)
        if wanted == "float" and self._values[value]["type"] == "int":
            return self._emit({"arithmetic": "aten::Float"}, [value], ["float"])[0]
        return value

    def _value_of(self, node: fx.Node) -> int:
        if node in self._ids:
            return self._ids[node]
        example = node.meta.get("val")
        if node.op == "get_attr":
            example = operator.attrgetter(str(node.target))(self._module)
        elif node.target is operator.getitem and example is None:
            return self._constant(None)
        value_type = _type_of(example)
        if _is_integer_arithmetic(node):
            operands = [self._argument(operand, "int") for operand in node.args]
            (result,) = self._emit({"arithmetic": _ON_INTEGERS[node.target]}, operands, ["int"])
            self._define(node, result)
        else:
            self._ids[node] = self._inputs[node] = self._new_value(type=value_type, input=node.name)
            tensors = self.members if is_member(node) else self.tensors
            (tensors if value_type == "Tensor" else self.numbers).append(node)
            for target, arguments in self._private.restoring_calls(node):
                call = {"call": [target._schema.name, target._schema.overload_name]}
                operands = self._operands(target, (node, *arguments), {})
                (self._ids[node],) = self._emit(call, operands, ["Tensor"])
        if value_type == "int":
            self.integers.append(node)
        return self._ids[node]


def _describe_body(body: fx.GraphModule) -> dict[str, Any]:
    return ProgramWriter(body, PrivateValues()).describe_whole()


def _describe_type(schema_type: Any) -> Any:
    if isinstance(schema_type, _C.OptionalType):
        return ["Optional", _describe_type(schema_type.getElementType())]
    if isinstance(schema_type, _C.ListType):
        return ["List", _describe_type(schema_type.getElementType())]
    return {"Scalar": "number", "SymInt": "int"}.get(str(schema_type), str(schema_type))


def _describe_constant(value: object) -> tuple[str, Any]:
    """Its type, and itself as JSON."""
    match value:
        case None | bool():
            return type(value).__name__, value
        case int() if value in _INT64:
            return "int", value
        case float():
            return "float", {"real": _bits_of(value)}
        case complex():
            return "complex", {"real": _bits_of(value.real), "imaginary": _bits_of(value.imag)}
        case str() if value == _encodable(value):
            return "str", value
        case torch.device():
            return "Device", {"device": str(value)}
        case torch.dtype():
            return "int", {"dtype": str(value).removeprefix("torch.")}
        case torch.layout() | torch.memory_format() if value in _ENUMERATORS:
            return "int", _ENUMERATORS[value]
    raise Inconvertible


def _bits_of(number: float) -> int:
    (bits,) = struct.unpack("q", struct.pack("d", number))
    return int(bits)


def _encodable(text: str) -> str:
    """A file's name may hold bytes that are no UTF-8."""
    return text.encode(errors="replace").decode()


def _type_of(example: object) -> str:
    for kinds, name in (
        (torch.Tensor, "Tensor"),
        (bool | torch.SymBool, "bool"),
        (int | torch.SymInt, "int"),
        (float | torch.SymFloat, "float"),
    ):
        if isinstance(example, kinds):
            return name
    raise Inconvertible


def _type_of_item(node: fx.Node) -> str:
    """Of a `Scalar` result, as of `item`. A program's integers cannot hold all of uint64."""
    dtypes = [getattr(used.meta.get("val"), "dtype", None) for used in node.all_input_nodes]
    if torch.uint64 in dtypes:
        raise Inconvertible
    return _type_of(node.meta.get("val"))


def _is_integer_arithmetic(node: fx.Node) -> bool:
    """Not if it has large operands already, as a hash has. Its result may still be an input."""

    def is_small_integer(operand: object) -> bool:
        example = operand.meta.get("val") if isinstance(operand, fx.Node) else operand
        if isinstance(example, torch.SymInt):
            example = hint_of(example)
        return type(example) is int and are_small(example)

    return node.target in _ON_INTEGERS and all(map(is_small_integer, node.args))
