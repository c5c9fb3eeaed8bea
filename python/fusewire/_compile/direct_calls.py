"""Calls a compiled pass without AOTAutograd's wrappers, where those would do nothing.

They take longer than a small graph's kernels do.
"""

from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.schemas import MutationType, OutputType, PlainTensorMeta
from torch._guards import TracingContext
from torch._ops import OperatorBase


def needs_no_wrappers(module: fx.GraphModule, captured: fx.GraphModule) -> bool:
    """For the inference graph that AOTAutograd is compiling, and Dynamo's that it came from."""
    metadata = TracingContext.get().fw_metadata
    inputs = captured.graph.find_nodes(op="placeholder")
    if metadata is None or len(module.graph.find_nodes(op="placeholder")) != len(inputs):
        return False
    outputs: Any = module.graph.output_node().args[0]
    output_types = {
        each.output_type
        for each, output in zip(metadata.output_info, outputs, strict=False)
        if each.output_type != OutputType.is_input or output.op != "placeholder"
    }
    has_gradients = any(each.requires_grad for each in metadata.input_info)
    # The wrappers turn gradients off, and make views that autograd knows of.
    if torch.is_grad_enabled() and (has_gradients or _may_run_other_code(module)):
        return False
    allowed = {OutputType.non_alias} | (set() if has_gradients else {OutputType.alias_of_input})
    # The wrappers tell Dynamo which sizes vary, which spares the next graph a compilation.
    guides_next_graph = metadata.dynamic_outputs and breaks_afterwards(captured)
    return (
        len(outputs) == len(metadata.output_info) > 0
        and output_types <= allowed
        and all(isinstance(each, PlainTensorMeta) for each in metadata.subclass_fw_graph_out_meta)
        and all(each.mutation_type == MutationType.NOT_MUTATED for each in metadata.input_info)
        and not metadata.tokens
        and metadata.grad_enabled_mutation is None
        and not torch._C._is_any_autocast_enabled()
        and not guides_next_graph
    )


def _may_run_other_code(module: fx.GraphModule) -> bool:
    """A custom operator's kernel sees the gradient mode, and may have parameters of its own."""
    return any(
        isinstance(node.target, OperatorBase) and not str(node.target).startswith("aten.")
        for node in module.graph.nodes
    )


def breaks_afterwards(captured: fx.GraphModule) -> bool:
    """Whether Dynamo's graph may end before its function does."""
    reason = getattr(captured, "compile_subgraph_reason", None)
    return reason is None or bool(reason.graph_break)
