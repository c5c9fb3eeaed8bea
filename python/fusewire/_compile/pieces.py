"""Turns an ATen graph into Python code that calls TorchScript functions, usually just one."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch
from torch import fx
from torch.utils._python_dispatch import _get_current_dispatch_mode, _pop_mode_temporarily

from fusewire._compile.conversion import FunctionBuilder, Inconvertible, items_of

aten = torch.ops.aten

# A piece holds its inputs and its outputs for as long as it runs. So that a backward pass trades
# saved activations for gradients as it goes, as eager's does, it is cut into about this many
# pieces, if each is then large enough to hide the cost of a call.
_MOST_CUTS = 48
_FEWEST_BYTES_IN_A_PIECE = 1 << 18

# Their operands mostly go through memory in any case, so a cut before one loses little fusion.
_PLACES_TO_CUT = (
    aten.bmm.default,
    aten.convolution_backward.default,
    aten.embedding_dense_backward.default,
    aten.mm.default,
)


def compile_graph(
    module: fx.GraphModule, _examples: Any, role: Literal["inference", "forward", "backward"]
) -> Callable[[list[Any]], Any]:
    """The result takes a list of the graph's inputs, and empties it."""
    outer = _OuterGraph(module, trains=role != "inference")
    cuts = set(_find_cuts(module.graph)) if role == "backward" else set()
    for node in module.graph.nodes:
        if node in cuts:
            outer.end_piece()
        outer.add(node)
    return outer.finish()


class _OuterGraph:
    """Calls the pieces, and runs between them the nodes that TorchScript cannot express."""

    def __init__(self, module: fx.GraphModule, trains: bool) -> None:
        self._module = module
        self._trains = trains
        self._graph = fx.Graph()
        self._piece = FunctionBuilder(module)
        self._converted: set[fx.Node] = set()
        self._piece_count = 0

        arguments = self._graph.placeholder("arguments")
        self._copies = {
            node: self._graph.call_function(operator.getitem, (arguments, position))
            for position, node in enumerate(module.graph.find_nodes(op="placeholder"))
        }
        self._graph.call_method("clear", (arguments,))

    def add(self, node: fx.Node) -> None:
        if node.op == "placeholder" or node in self._converted:
            return
        if node.op == "call_function":
            try:
                self._piece.add(node)
            except Inconvertible:
                pass
            else:
                self._converted |= {node, *items_of(node)}
                return
        if node.op != "get_attr":
            self.end_piece()
        self._copies[node] = self._graph.node_copy(node, self._copies.__getitem__)

    def end_piece(self) -> None:
        piece, self._piece = self._piece, FunctionBuilder(self._module)
        if piece.is_empty:
            return
        outputs = [node for node in piece.nodes if not self._converted.issuperset(node.users)]
        name = f"fusewire_piece_{self._piece_count}"
        self._piece_count += 1
        setattr(self._module, name, piece.finish(outputs, self._trains))
        inputs = [self._copies[node] for node in piece.inputs]
        results = self._graph.call_method("__call__", (self._graph.get_attr(name), *inputs))
        for position, node in enumerate(outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (results, position))

    def finish(self) -> Callable[[list[Any]], Any]:
        forward = fx.GraphModule(self._module, self._graph).forward

        def run(arguments: list[Any]) -> Any:
            if torch._C._len_torch_dispatch_stack() and _is_watching_for_aliases():
                with _pop_mode_temporarily():
                    return forward(arguments)
            return forward(arguments)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run


def _is_watching_for_aliases() -> bool:
    """AOTAutograd watches a first call for custom operators that return an input unannounced.

    Under any such mode a group runs in ATen. It makes no assumption about what those return.
    """
    return type(_get_current_dispatch_mode()).__name__ == "_AnalyzeCustomOpInputOutputMode"


def _find_cuts(graph: fx.Graph) -> Iterator[fx.Node]:
    """The nodes before which a backward graph is cut."""
    saved = {
        node: _bytes_of(node.meta.get("val"))
        for node in graph.find_nodes(op="placeholder")
        if not node.name.startswith("primals")
    }
    made = {
        node: _bytes_of(node.meta.get("val"))
        for node in graph.nodes
        if node.target in _PLACES_TO_CUT
    }
    enough = max(sum((saved | made).values()) // _MOST_CUTS, _FEWEST_BYTES_IN_A_PIECE)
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


def _bytes_of(example: object) -> int:
    if isinstance(example, tuple | list):
        return sum(map(_bytes_of, example))
    if not isinstance(example, torch.Tensor):
        return 0
    elements: Any = example.numel()
    if isinstance(elements, torch.SymInt):
        elements = elements.node.hint or 0  # `int` would make the size static.
    return int(elements) * example.itemsize
