"""Lets an operator that writes to its arguments do so where they lie, as it does in eager.

    new = auto_functionalized(append, token, bases=[cache])[1]        append(cache, token)
    result = attend(new)                                        ->    result = attend(cache)
    cache.copy_(new)

A base is still copied if anything may read its old contents, or if it is not the graph's to change.
"""

import copy

import torch
from torch import fx
from torch._prims_common import clone_preserve_strides, is_non_overlapping_and_dense_or_false
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from fusewire._compile.aliases import Aliases, readers_of
from fusewire._compile.partial_writes import is_partial_write, write_parts_in_place
from fusewire._compile.written_arguments import WrappedCall, is_wrapped_call

aten = torch.ops.aten


def write_in_place(module: fx.GraphModule, trains: bool) -> fx.GraphModule:
    """Leaves `module` as it is. With `trains`, its outputs may be saved for a backward pass."""
    if not any(is_wrapped_call(node) or is_partial_write(node) for node in module.graph.nodes):
        return module
    graph = copy.deepcopy(module.graph)
    aliases = Aliases(graph)
    # In training, plans choose the layouts of the graph's own tensors.
    write_parts_in_place(graph, aliases, only_inputs=trains)
    rewriter = _Rewriter(graph, aliases, trains)
    for node in list(filter(is_wrapped_call, graph.nodes)):
        rewriter.rewrite(WrappedCall(node, module))
    return fx.GraphModule(module, graph)


class _Rewriter:
    """Takes the calls in order, so that one's result may be the next one's base."""

    def __init__(self, graph: fx.Graph, aliases: Aliases, trains: bool) -> None:
        self._graph = graph
        self._aliases = aliases
        self._trains = trains

    def rewrite(self, call: WrappedCall) -> None:
        aliases = self._aliases
        bases, copies = call.bases(), call.copies()
        if not bases or copies is None:
            return
        items = [item for each in copies for item in each]
        if not all(node in aliases for node in bases + items):
            return
        stays = [self._may_write(call, *pair) for pair in zip(bases, copies, strict=True)]
        targets = []
        for base, its_items, is_in_place in zip(bases, copies, stays, strict=True):
            if is_in_place:
                self._drop_write_back(
                    aliases.owner_of(base), aliases.views_of(its_items), call.node
                )
            targets.append(base if is_in_place else self._add_copy(base, call.node))
            aliases.merge(its_items, targets[-1])
        first_results = [n for n in call.node.users if n.args[1] == 0 and n in aliases]
        unwrapped = call.unwrap(targets, lambda target: not self._starts_as_traced(target))
        aliases.trust(unwrapped)
        if isinstance(unwrapped.meta["val"], torch.Tensor):
            aliases.add(unwrapped)
            aliases.merge(first_results, unwrapped)

    def _may_write(self, call: WrappedCall, base: fx.Node, items: list[fx.Node]) -> bool:
        owner = self._aliases.owner_of(base)
        views = self._aliases.possible_views(owner, before=call.node)
        if views is None or sum(other in views for other in call.bases()) > 1:
            return False
        write_back = self._find_write_back(owner, call.node)
        readers = {user for user in readers_of(views) if user > call.node}
        if owner.op != "placeholder":
            # The partitioner merges equal tensors, so here eager's arguments may have been apart.
            is_shared = not views.isdisjoint(call.read_arguments())
            return self._aliases.is_fresh(owner) and not readers and not is_shared
        if write_back is None or readers != {write_back} or write_back.args[1] in views:
            return False

        new_views = self._aliases.views_of(items)
        late_readers = [user for user in readers_of(new_views) if user > write_back]
        source = write_back.all_input_nodes[-1]
        if source not in new_views:
            return not late_readers
        # The caller may change the input again before a backward pass reads what was saved.
        is_saved = self._trains and any(reader.op == "output" for reader in late_readers)
        examples = self._aliases.examples
        return not is_saved and _lie_alike(examples[source], examples[owner])

    def _starts_as_traced(self, target: fx.Node) -> bool:
        owner = self._aliases.owner_of(target)
        return self._aliases.is_fresh(owner) and owner.target is not clone_preserve_strides

    def _find_write_back(self, owner: fx.Node, call: fx.Node) -> fx.Node | None:
        """The copy by which the graph gives an input its last contents."""
        for user in owner.users:
            if user.target is aten.copy_.default and user.args[0] is owner and user > call:
                return user
        return None

    def _drop_write_back(self, owner: fx.Node, new_views: list[fx.Node], call: fx.Node) -> None:
        write_back = self._find_write_back(owner, call)
        if write_back is not None and write_back.args[1] in new_views:
            write_back.replace_all_uses_with(owner)
            self._graph.erase_node(write_back)

    def _add_copy(self, base: fx.Node, call: fx.Node) -> fx.Node:
        example = self._aliases.examples[base]
        is_whole = is_non_overlapping_and_dense_or_false(example) and statically_known_true(
            example.storage_offset() == 0
        )
        target = aten.clone.default if is_whole else clone_preserve_strides
        with self._graph.inserting_before(call):
            duplicate = self._graph.call_function(target, (base,))
        duplicate.meta = call.meta | {"val": example}
        self._aliases.add(duplicate)
        return duplicate


def _lie_alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    layouts = [(*each.shape, *each.stride(), each.storage_offset()) for each in (a, b)]
    return (a.dtype, a.dim()) == (b.dtype, b.dim()) and statically_known_true(sym_eq(*layouts))
