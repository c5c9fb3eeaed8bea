"""The back end of `torch.compile`, which finds it by an entry point.

AOTAutograd turns what Dynamo captured into graphs of ATen operators, forward and backward. Each
becomes a program, and from there on is compiled as a scripted function is.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from fusewire._compile.pieces import compile_graph
from fusewire._compile.private_values import (
    PrivateValues,
    find_private_values,
    has_ambiguous_image,
)


class _TrainingStep:
    """Compiles the two passes of one graph, which must agree on what is private."""

    def __init__(self) -> None:
        self._visible_count = 0
        self._has_private_values = False

    def partition(self, joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
        self._visible_count = options["num_fwd_outputs"]
        primals = [n for n in joint.graph.find_nodes(op="placeholder") if "primals" in n.name]
        self._has_private_values = not has_ambiguous_image([n.meta.get("val") for n in primals])
        return min_cut_rematerialization_partition(joint, inputs, **options)

    def compile_forward(self, module: fx.GraphModule, _examples: Any) -> Callable[..., Any]:
        visible = _outputs_of(module)[: self._visible_count]
        return compile_graph(module, "forward", self._private_values(module, visible, []))

    def compile_backward(self, module: fx.GraphModule, _examples: Any) -> Callable[..., Any]:
        inputs = module.graph.find_nodes(op="placeholder")
        saved = [node for node in inputs if not node.name.startswith(("primals", "tangents"))]
        private = self._private_values(module, _outputs_of(module), saved)
        return compile_graph(module, "backward", private)

    def _private_values(
        self, module: fx.GraphModule, visible: Sequence[Any], saved: Sequence[fx.Node]
    ) -> PrivateValues:
        if not self._has_private_values:
            return PrivateValues()
        return find_private_values(module.graph, visible, saved)


def _outputs_of(module: fx.GraphModule) -> Sequence[Any]:
    outputs: Any = module.graph.output_node().args[0]
    return list(outputs)


def _compile_inference(module: fx.GraphModule, _examples: Any) -> Callable[..., Any]:
    return compile_graph(module, "inference", PrivateValues())


def backend(graph: fx.GraphModule, inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """`options` are what `torch.compile` passes on, such as `mode`. None has any effect."""
    step = _TrainingStep()
    compiler = aot_autograd(
        inference_compiler=_compile_inference,
        fw_compiler=step.compile_forward,
        bw_compiler=step.compile_backward,
        partition_fn=step.partition,
        keep_inference_input_mutations=True,
    )
    return compiler(graph, inputs, **options)
