"""Makes a write to a part of a tensor cost only that part.

AOTAutograd turns `cache[i] = x` into a new version of all of `cache`, which it copies back at the
end. Here a version overwrites the one before it, if nothing reads that any more:

    new = select_scatter(cache, x, 0, i)          copy_(select(cache, 0, i), x)
    y = f(new)                              ->    y = f(cache)
    copy_(cache, new)
"""

from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from fusewire._compile.aliases import Aliases, readers_of
from fusewire._compile.examples import bytes_of, counts_as_contiguous

aten = torch.ops.aten

# A write may end a plan, which takes as long as copying this much.
FEWEST_BYTES = 1 << 16

_VIEWS: dict[Any, OpOverload] = {
    aten.diagonal_scatter.default: aten.diagonal.default,
    aten.select_scatter.default: aten.select.int,
    aten.slice_scatter.default: aten.slice.Tensor,
}
_IN_PLACE: dict[Any, OpOverload] = {
    getattr(getattr(aten, name), overload): getattr(getattr(aten, f"{name}_"), overload)
    for name, overloads in {
        "index_add": ["default"],
        "index_copy": ["default"],
        "index_fill": ["int_Scalar", "int_Tensor"],
        "index_put": ["default"],
        "index_reduce": ["default"],
        "put": ["default"],
        "scatter": ["src", "value", "reduce", "value_reduce"],
        "scatter_add": ["default"],
        "scatter_reduce": ["two"],
    }.items()
    for overload in overloads
}
_WRITES = _VIEWS | _IN_PLACE


def is_partial_write(node: fx.Node) -> bool:
    return node.target in _WRITES


def write_parts_in_place(graph: fx.Graph, aliases: Aliases, only_inputs: bool) -> None:
    versions = _Versions(graph, aliases, only_inputs)
    for node in versions.in_place if only_inputs else graph.nodes:
        if node.target in _VIEWS and node.args[1] not in versions.nested:
            _detach_from_whole(node.args[1], aliases)
    for node in versions.in_place:
        _write_in_place(node, aliases, is_done=node.args[1] in versions.nested)
    for copy in versions.copies_back:
        copy.replace_all_uses_with(copy.all_input_nodes[0])
        graph.erase_node(copy)


def _detach_from_whole(part: Any, aliases: Aliases) -> None:
    """A new version of a view keeps its strides, and so comes with a copy of all its memory."""
    if part.target in (*_VIEWS, aten.copy.default) and len(part.users) == 1:
        view = part.args[0]
        with part.graph.inserting_before(part):
            dense = part.graph.call_function(aten.clone.default, (view,))
        dense.meta = part.meta | {"val": view.meta["val"]}
        aliases.add(dense)
        part.update_arg(0, dense)


def _write_in_place(node: fx.Node, aliases: Aliases, is_done: bool) -> None:
    """It `is_done` if its source already lies in the part that it writes."""
    whole, source, *where = node.args
    assert isinstance(whole, fx.Node)
    aliases.merge([node], whole)
    if node.target in _IN_PLACE:
        node.target = _IN_PLACE[node.target]
        return
    graph = node.graph
    assert isinstance(source, fx.Node)
    if not is_done:
        with graph.inserting_before(node):
            part = graph.call_function(_VIEWS[node.target], (whole, *where), dict(node.kwargs))
            write = graph.call_function(aten.copy_.default, (part, source))
        for view in part, write:
            view.meta = node.meta | {"val": source.meta["val"]}
            aliases.add(view, whole)
    node.replace_all_uses_with(whole)
    graph.erase_node(node)


class _Versions:
    """Finds the writes that need no new memory, and the copies that those make idle."""

    def __init__(self, graph: fx.Graph, aliases: Aliases, only_inputs: bool) -> None:
        self.in_place: list[fx.Node] = []  # Each comes before any that makes its source.
        self.nested: set[fx.Node] = set()  # Those that make another's source.
        self.copies_back: list[fx.Node] = []
        self._aliases = aliases

        in_inputs: set[fx.Node] = set()
        for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
            if chain := self._chain_behind(copy):
                self.copies_back.append(copy)
                in_inputs.update(chain)
        for node in graph.nodes:
            may_be_local = not only_inputs and node not in self.nested
            if node in in_inputs or (may_be_local and self._overwrites_local(node)):
                self._add(node)

    def _owner(self, node: Any) -> fx.Node:
        return self._aliases.owner_of(node)

    def _chain_behind(self, copy: fx.Node) -> list[fx.Node]:
        """The writes that lead from an input to what `copy` stores there, if all can be there."""
        target, version = copy.args[:2]
        if not self._fills_alike(version, target) or self._owner(target) is not target:
            return []
        chain: list[fx.Node] = []
        reader = copy
        while self._owner(version) is not target:
            write = self._owner(version)
            if not self._is_last_user(reader, write) or not self._may_overwrite(write):
                return []
            chain.append(write)
            reader, version = write, write.args[0]
        return chain if self._is_last_user(reader, self._owner(target), but=copy) else []

    def _overwrites_local(self, node: fx.Node) -> bool:
        if not self._may_overwrite(node):
            return False
        owner = self._owner(node.args[0])
        # A custom operator may return one of its arguments unannounced.
        is_atens = getattr(owner.target, "namespace", None) == "aten"
        return is_atens and self._aliases.is_fresh(owner) and self._is_last_user(node, owner)

    def _may_overwrite(self, write: fx.Node) -> bool:
        return (
            write.target in _WRITES
            and self._fills_alike(write.args[0], write)
            and bytes_of(self._aliases.examples[write]) >= FEWEST_BYTES
            and not self._reads_target(write)
        )

    def _fills_alike(self, view: Any, other: Any) -> bool:
        """Whether `view` is all of its memory, and has the layout of `other`."""
        if view not in self._aliases or other not in self._aliases:
            return False
        first, second, whole = (self._aliases.examples[n] for n in (view, other, self._owner(view)))
        is_all = view is self._owner(view) or (
            is_non_overlapping_and_dense_or_false(first)
            and is_non_overlapping_and_dense_or_false(whole)
            and _are_equal(
                (first.numel(), first.storage_offset()), (whole.numel(), whole.storage_offset())
            )
        )
        is_contiguous = counts_as_contiguous(first) and counts_as_contiguous(second)
        return (
            is_all
            and (first.dtype, first.device) == (second.dtype, second.device)
            and _are_equal(tuple(first.shape), tuple(second.shape))
            and (is_contiguous or _are_equal(first.stride(), second.stride()))
        )

    def _reads_target(self, write: fx.Node) -> bool:
        """By way of another operand, which would then overlap it."""
        operands: list[fx.Node] = []
        fx.map_arg((write.args[1:], write.kwargs), operands.append)
        target = self._owner(write.args[0])
        return any(each in self._aliases and self._owner(each) is target for each in operands)

    def _is_last_user(self, node: fx.Node, owner: fx.Node, but: fx.Node | None = None) -> bool:
        """Nor may any be an `as_strided`, whose offset depends on where the tensor lies."""
        views = self._aliases.possible_views(owner, before=node)
        return views is not None and all(
            user <= node and "as_strided" not in str(user.target)
            for user in readers_of(views) - {but}
        )

    def _add(self, write: fx.Node) -> None:
        self.in_place.append(write)
        if write.target in _VIEWS and self._source_changes_same_part(write):
            source = write.args[1]
            assert isinstance(source, fx.Node)
            self.nested.add(source)
            self._add(source)

    def _source_changes_same_part(self, write: fx.Node) -> bool:
        """As in `cache[layer][positions] = x`."""
        whole, source, *where = write.args
        if not isinstance(source, fx.Node) or source.target not in _WRITES:
            return False
        part = source.args[0]
        views = self._aliases.possible_views(self._owner(whole), before=write) or ()
        return (
            isinstance(part, fx.Node)
            and (part.target, part.args) == (_VIEWS[write.target], (whole, *where))
            and part.kwargs == write.kwargs
            and len(source.users) == 1
            and not self._reads_target(source)
            and not any(source < reader < write for reader in readers_of(views))
        )


def _are_equal(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return statically_known_true(sym_eq(a, b))
