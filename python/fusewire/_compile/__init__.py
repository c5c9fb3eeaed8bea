"""The back end of `torch.compile`, which finds it by an entry point.

AOTAutograd turns what Dynamo captured into graphs of ATen operators, forward and backward. Each
becomes a program, and from there on is compiled as a scripted function is.
"""

import copy
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx
from torch._dynamo.aot_compile_types import BundledAOTAutogradSerializableCallable
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext

from fusewire._compile.attention_seeds import drop_unread_seeds
from fusewire._compile.caching import CompiledPass, are_plain, collecting_lone_passes, graph_cache
from fusewire._compile.direct_calls import needs_no_wrappers
from fusewire._compile.donation import donate_scores, run_as_owner
from fusewire._compile.effects import inline_regions_with_effects, keeping_linalg_checks
from fusewire._compile.flex_attention import expand_flex_attention
from fusewire._compile.in_place import write_in_place
from fusewire._compile.packing import pack_saved_tensors
from fusewire._compile.pieces import compile_graph
from fusewire._compile.private_values import (
    PrivateValues,
    add_restoring_nodes,
    find_private_values,
    remove_restoring_nodes,
    restoring_for_hooks,
    suits_private_layouts,
)
from fusewire._compile.recomputation import mark_for_recomputation


class _GraphCompiler:
    """Compiles one graph. Its forward and backward passes must agree on what is private."""

    def __init__(self, captured: fx.GraphModule, autotunes: bool) -> None:
        self._captured = captured
        self._compile = functools.partial(compile_graph, autotunes=autotunes)
        self._frees_layouts = False
        self._private_outputs: set[str] = set()  # Of the forward pass, by name.

    def partition(self, joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
        self._frees_layouts = suits_private_layouts(joint.graph)
        drop_unread_seeds(joint.graph)
        mark_for_recomputation(joint.graph, _outputs_of(joint)[: options["num_fwd_outputs"]])
        # Each saved view would be one more tensor to make.
        with config.patch(recompute_views=True):
            forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
        outputs = _outputs_of(forward)
        visible = outputs[: options["num_fwd_outputs"]]
        private = find_private_values(forward.graph, visible, self._frees_layouts)
        names = {node.name for node in backward.graph.find_nodes(op="placeholder")}
        saved = [
            n for n in dict.fromkeys(outputs) if private.restoring_calls(n) and n.name in names
        ]
        if saved:
            add_restoring_nodes(backward.graph, saved, private)
            backward.recompile()
        self._private_outputs = {node.name for node in saved}
        pack_saved_tensors(forward, backward, len(visible), private)
        return forward, backward

    def compile_forward(self, module: fx.GraphModule, _examples: Any) -> CompiledPass:
        _accept_retained_graphs()
        module = write_in_place(module, trains=True)
        outputs = _outputs_of(module)
        visible = [n for n in outputs if getattr(n, "name", None) not in self._private_outputs]
        private = find_private_values(module.graph, visible, self._frees_layouts)
        run = self._compile(module, "forward", private)
        return CompiledPass(restoring_for_hooks(run, outputs, private))

    def compile_backward(self, module: fx.GraphModule, _examples: Any) -> CompiledPass:
        module, donated = donate_scores(module)
        module = write_in_place(module, trains=True)
        saved = PrivateValues()
        if self._private_outputs:
            graph = copy.deepcopy(module.graph)  # Compiled autograd may still read the original.
            saved = remove_restoring_nodes(graph)
            module = fx.GraphModule(module, graph)
        private = find_private_values(module.graph, _outputs_of(module), self._frees_layouts)
        private.any_layout |= saved.any_layout
        private.any_width |= saved.any_width
        run = self._compile(module, "backward", private)
        if donated is not None:
            run = functools.partial(run_as_owner, run, donated)
        return CompiledPass(run)

    def compile_inference(self, module: fx.GraphModule, _examples: Any) -> CompiledPass:
        stands_alone = needs_no_wrappers(module, self._captured)
        module = write_in_place(module, trains=False)
        run = self._compile(module, "inference", PrivateValues(), is_boxed=not stands_alone)
        return CompiledPass(run, stands_alone)


def _outputs_of(module: fx.GraphModule) -> Sequence[Any]:
    outputs: Any = module.graph.output_node().args[0]
    return list(outputs)


def _accept_retained_graphs() -> None:
    """AOTAutograd refuses `retain_graph` if it has offered saved tensors to a backward pass that is
    compiled already. Ours takes up no such offer."""
    metadata = TracingContext.get().fw_metadata
    if metadata is not None and metadata.bw_donated_idxs:
        metadata.bw_donated_idxs.clear()  # The list is shared.


@keeping_linalg_checks()
def backend(
    graph: fx.GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    **_others: Any,
) -> Callable[..., Any]:
    """Takes any of Inductor's modes and options. Only those that ask for autotuning do anything."""
    autotunes = str(mode).startswith("max-autotune") or any(
        name.replace("-", "_") == "max_autotune" and on for name, on in (options or {}).items()
    )
    if name := inline_regions_with_effects(graph):
        warnings.warn(
            f"Fusewire leaves a graph uncompiled: a body of its {name} has a side effect or a "
            "check, which AOTAutograd would drop. Move that out of the body.",
            stacklevel=1,
        )
        return graph.forward
    expand_flex_attention(graph)
    step = _GraphCompiler(graph, autotunes)
    compiler = aot_autograd(
        inference_compiler=step.compile_inference,
        fw_compiler=step.compile_forward,
        bw_compiler=step.compile_backward,
        partition_fn=step.partition,
        keep_inference_input_mutations=True,
    )
    with graph_cache(graph, inputs, autotunes), collecting_lone_passes() as lone_passes:
        compiled = compiler(graph, inputs)
    if config.bypass_autograd_cache_key:  # As in `aot_compile`, which in 2.11 needs this wrapper.
        return BundledAOTAutogradSerializableCallable(compiled)
    if len(lone_passes) == 1 and are_plain(inputs):
        return lone_passes[0]
    return compiled
