"""Which values of an ATen graph share memory, for the passes that make it write in place."""

import operator
from collections.abc import Iterable

import torch
from torch import fx
from torch._ops import OpOverload
from torch._prims_common import clone_preserve_strides

from fusewire._compile.examples import memory_of, owners_of, tensors_of
from fusewire._compile.numbers import SIZE_QUERIES
from fusewire._compile.packs import store
from fusewire._compile.private_values import KEEPS_LAYOUT
from fusewire._compile.written_arguments import is_wrapped_call

aten = torch.ops.aten

_READ_NO_DATA = (*SIZE_QUERIES, aten.sym_stride.int, aten.sym_storage_offset.default)


class Aliases:
    """Starts from the graph's examples. A pass reports what it changes, which those do not show.

    An *owner* makes its memory, or is an input. AOTAutograd has merged any inputs that overlap one
    that is written, so each counts as memory of its own.
    """

    def __init__(self, graph: fx.Graph) -> None:
        self.examples = tensors_of(graph)
        self._owners: dict[fx.Node, fx.Node] = {}
        self._views: dict[fx.Node, list[fx.Node]] = {}  # By owner, which is the first of them.
        self._described: set[fx.Node] = set()
        firsts = owners_of(self.examples)
        for node, tensor in self.examples.items():
            sources = filter(self._owners.__contains__, _source_of(node).all_input_nodes)
            viewed = (n for n in sources if memory_of(self.examples[n]) == memory_of(tensor))
            first = node if node.op == "placeholder" else next(viewed, firsts[memory_of(tensor)])
            self.add(node, first)

    def __contains__(self, node: object) -> bool:
        return isinstance(node, fx.Node) and node in self._owners

    def owner_of(self, node: fx.Node) -> fx.Node:
        return self._owners[node]

    def views_of(self, nodes: Iterable[fx.Node]) -> list[fx.Node]:
        """All that are known to share memory with one of them."""
        owners = dict.fromkeys(map(self.owner_of, nodes))
        return [view for owner in owners for view in self._views[owner]]

    def possible_views(self, node: fx.Node, before: fx.Node) -> set[fx.Node] | None:
        """Also the results of calls up to `before` whose schemas do not say what they return.

        None if the memory may be a pack's, which the backward pass reads.
        """
        found: set[fx.Node] = set()
        waiting = self.views_of([node])
        while waiting:
            view = waiting.pop()
            if view in found:
                continue
            found.add(view)
            for user in view.users:
                if user.target is store:
                    return None
                if user < before and not self._is_described(user):
                    waiting += self.views_of(filter(self.__contains__, (user, *user.users)))
        return found

    def is_fresh(self, owner: fx.Node) -> bool:
        """Whether its memory is the graph's own."""
        source = _source_of(owner)
        # A view of a constant may look like an owner, since constants need have no example.
        may_view_constant = isinstance(source.target, OpOverload) and any(
            used.op == "get_attr" and used not in self for used in source.all_input_nodes
        )
        return self._is_described(source) and not may_view_constant

    def add(self, node: fx.Node, viewed: fx.Node | None = None) -> None:
        """Takes a node that gives a tensor, which is an owner unless it views another."""
        self.examples[node] = node.meta["val"]
        owner = self._owners.get(viewed or node, node)
        self._owners[node] = owner
        self._views.setdefault(owner, []).append(node)

    def trust(self, call: fx.Node) -> None:
        """Its examples show all that its results share with its arguments."""
        self._described.add(call)

    def merge(self, nodes: Iterable[fx.Node], target: fx.Node) -> None:
        """The nodes, and so their views, are about to lie in the memory of `target`."""
        for view in self.views_of(n for n in nodes if self._owners[n] is not self._owners[target]):
            self.add(view, target)
        for view in self.views_of([target]):
            view.meta[KEEPS_LAYOUT] = True

    def _is_described(self, call: fx.Node) -> bool:
        is_operator = isinstance(call.target, OpOverload) or is_wrapped_call(call)
        return is_operator or call in self._described or call.target is clone_preserve_strides


def readers_of(nodes: Iterable[fx.Node]) -> set[fx.Node]:
    return {user for node in nodes for user in node.users if user.target not in _READ_NO_DATA}


def _source_of(node: fx.Node) -> fx.Node:
    """The call of which `node` is the result, or one of the results."""
    while node.target is operator.getitem:
        node = node.all_input_nodes[0]
    return node
