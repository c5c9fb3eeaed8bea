"""Turns an ATen graph into Python code that calls compiled programs, usually just one."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch
from torch import fx

from fusewire._compile.bodies import body_of, skip_dispatch
from fusewire._compile.conversion import Inconvertible, ProgramWriter, items_of
from fusewire._compile.examples import bytes_of, tensors_of
from fusewire._compile.in_place import write_in_place
from fusewire._compile.numbers import (
    find_checked_numbers,
    formula_of,
    is_arithmetic,
    may_divide_by_zero,
    predict_size,
)
from fusewire._compile.packs import is_member, pack_of, store
from fusewire._compile.private_values import PrivateValues
from fusewire._compile.programs import load_program
from fusewire._compile.stand_ins import Choice, python_function

aten = torch.ops.aten

ENDS_PIECE = "fusewire_ends_piece"  # A key of `Node.meta`.

# A piece holds its inputs and its outputs for as long as it runs. So that a backward pass trades
# saved activations for gradients as it goes, as eager's does, it is cut into about this many
# pieces, if each is then large enough to hide the cost of a call.
_MOST_CUTS = 48
_FEWEST_BYTES_ON_THE_CPU = 1 << 18
_FEWEST_BYTES_ON_A_GPU = 1 << 27

# Their operands mostly go through memory in any case, so a cut before one loses little fusion.
_PLACES_TO_CUT = (
    aten.bmm.default,
    aten.convolution_backward.default,
    aten.embedding_dense_backward.default,
    aten.mm.default,
)


def compile_graph(
    module: fx.GraphModule,
    role: Literal["inference", "forward", "backward"],
    private: PrivateValues,
    autotunes: bool,
    is_boxed: bool = True,
) -> Callable[..., Any]:
    """A boxed result takes a list of the inputs, and empties it. `to_bytes` can store either."""
    settings = {"trains": role != "inference", "autotunes": autotunes}

    @functools.cache  # A repeated region is one module.
    def compile_body(body: fx.GraphModule) -> Callable[..., Any]:
        body = write_in_place(body, settings["trains"])
        inner = _OuterGraph(body, PrivateValues(), settings, compile_body, is_boxed=False)
        for node in body.graph.nodes:
            inner.add(node)
        return inner.finish()

    outer = _OuterGraph(module, private, settings, compile_body, is_boxed)
    cuts = set(find_cuts(module.graph)) if role == "backward" else set()
    for node in module.graph.nodes:
        if node in cuts:
            outer.end_piece()
        outer.add(node)
        if ENDS_PIECE in node.meta:
            outer.end_piece()
    return outer.finish()


class _OuterGraph:
    """Calls the pieces, and runs between them the nodes that no program can express.

    Arithmetic on numbers goes ahead of the piece in which it stands, so that it cuts none. Only a
    division that may raise keeps its turn.
    """

    def __init__(
        self,
        module: fx.GraphModule,
        private: PrivateValues,
        settings: dict[str, bool],
        compile_body: Callable[[fx.GraphModule], Callable[..., Any]],
        is_boxed: bool,
    ) -> None:
        self._module = module
        self._private = private
        self._settings = settings
        self._compile_body = compile_body
        self._graph = fx.Graph()
        self._piece = ProgramWriter(module, private)
        self._converted: set[fx.Node] = set()
        self._constant_count = 0
        self._checked = find_checked_numbers(module.graph)

        inputs = module.graph.find_nodes(op="placeholder")
        if is_boxed:
            arguments = self._graph.placeholder("arguments")
            self._copies = {
                node: self._graph.call_function(operator.getitem, (arguments, position))
                for position, node in enumerate(inputs)
            }
            self._graph.call_method("clear", (arguments,))
        else:
            self._copies = {node: self._graph.placeholder(node.name) for node in inputs}
        self._symbols = {formula_of(node): copy for node, copy in self._copies.items()}

    def add(self, node: fx.Node) -> None:
        if node.op == "placeholder" or node in self._converted or _passed_while_tracing(node):
            return
        if is_member(node) or self._store_within_piece(node):
            self._converted.add(node)
            return
        if (body := body_of(node, self._module)) is not None:
            self._copies[node] = self._constant(self._compile_body(body))
            return
        if node.op == "call_function":
            try:
                self._piece.add(node)
            except Inconvertible:
                pass
            else:
                self._converted |= {node, *items_of(node)}
                return
        is_movable = is_arithmetic(node) and not may_divide_by_zero(node)
        goes_ahead = is_movable and all(map(self._provide, node.all_input_nodes))
        if node.op != "get_attr" and not goes_ahead:
            self.end_piece()
        self._copies[node] = self._graph.node_copy(node, lambda used: self._operand(used, node))
        skip_dispatch(self._copies[node])

    def _store_within_piece(self, node: fx.Node) -> bool:
        if node.target is not store:
            return False
        target, value = node.all_input_nodes
        if value in self._copies:
            return False
        self._piece.targets[value] = target
        return True

    def _operand(self, used: fx.Node, user: fx.Node) -> fx.Node:
        """What the graph computes for its own backward pass stays private."""
        if is_member(used):
            return self._graph.node_copy(used, self._copies.__getitem__)
        if user.op == "output" and used.op != "placeholder":
            return self._copies[used]
        return self._private.restore(used, self._copies[used])

    def _provide(self, number: fx.Node) -> bool:
        """Tries to give `number` a value before the current piece has run."""
        if number not in self._copies:
            is_checked = number in self._checked
            size = None if is_checked else predict_size(number, self._symbols, self._graph)
            if size is None:
                return False
            self._copies[number] = size
        return True

    def end_piece(self) -> None:
        piece, self._piece = self._piece, ProgramWriter(self._module, self._private)
        if piece.is_empty:
            return
        needed = [
            node
            for node in piece.nodes
            if node not in self._copies and not self._converted.issuperset(node.users)
        ]
        outputs = [node for node in needed if node not in piece.targets]
        tensors = piece.tensors + piece.packs()
        arguments = [tensors, piece.numbers] if piece.numbers else [tensors]
        results = self._call(self._function_for(piece, outputs), arguments)
        for position, node in enumerate(outputs):
            self._copies[node] = (
                self._graph.call_function(operator.getitem, (results, position))
                if len(outputs) > 1
                else results
            )
        for node in filter(piece.targets.__contains__, needed):
            self._copies[node] = self._operand(piece.targets[node], node)

    def _function_for(self, piece: ProgramWriter, outputs: list[fx.Node]) -> fx.Node:
        program = load_program(piece.finish(outputs) | self._settings)
        in_python = functools.partial(python_function, piece, outputs, self._private)
        if program is None or not piece.integers:
            return self._constant(program or in_python())
        return self._call(self._constant(Choice(program, in_python).choose), piece.integers)

    def _constant(self, value: object) -> fx.Node:
        name = f"fusewire_constant_{self._constant_count}"
        self._constant_count += 1
        setattr(self._module, name, value)
        return self._graph.get_attr(name)

    def _call(self, function: fx.Node, arguments: list[Any]) -> fx.Node:
        copies = fx.map_arg(arguments, self._copies.__getitem__)
        return self._graph.call_method("__call__", (function, *copies))

    def finish(self) -> Callable[..., Any]:
        return fx.GraphModule(self._module, self._graph).forward


def _passed_while_tracing(node: fx.Node) -> bool:
    """`torch.export` checks the dtype and device before each `to`. Guards keep both as traced."""
    if node.target is not aten._assert_tensor_metadata.default:
        return False
    sizes_and_strides = (*node.args[1:3], node.kwargs.get("size"), node.kwargs.get("stride"))
    return all(each is None for each in sizes_and_strides)


def find_cuts(graph: fx.Graph) -> Iterator[fx.Node]:
    """The nodes before which a backward graph is cut."""
    members = list(filter(is_member, graph.nodes))
    packs = set(map(pack_of, members))
    saved = {
        node: bytes_of(node.meta.get("val"))
        for node in (*graph.find_nodes(op="placeholder"), *members)
        if not node.name.startswith("primals") and node not in packs
    }
    made = {
        node: bytes_of(node.meta.get("val"))
        for node in graph.nodes
        if node.target in _PLACES_TO_CUT
    }
    is_on_gpu = any(tensor.is_cuda for tensor in tensors_of(graph).values())
    fewest = _FEWEST_BYTES_ON_A_GPU if is_on_gpu else _FEWEST_BYTES_ON_THE_CPU
    enough = max(sum((saved | made).values()) // _MOST_CUTS, fewest)
    uses_left = {node: len(node.users) for node in saved}
    held = 0
    for node in graph.nodes:
        if node in made:
            if held + made[node] >= enough:
                held = 0
                yield node
            held += made[node]
        for used in filter(saved.__contains__, node.all_input_nodes):
            uses_left[used] -= 1
            held += saved[used] if uses_left[used] == 0 else 0
