"""The back end of `torch.compile`, which finds it by an entry point.

AOTAutograd turns what Dynamo captured into graphs of ATen operators, forward and backward. Each
becomes a program, and from there on is compiled as a scripted function is.
"""

import copy
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from fusewire._compile.channels_last import keep_images_channels_last
from fusewire._compile.decompositions import decompositions
from fusewire._compile.narrow_positions import narrow_positions_of_maxima
from fusewire._compile.pieces import compile_graph


def _prepare(joint: fx.Graph) -> fx.Graph:
    rewritten = copy.deepcopy(joint)
    narrow_positions_of_maxima(rewritten)
    keep_images_channels_last(rewritten)
    return rewritten


def _partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
    """The rewrites only save time and memory, so a graph on which they fail does without them."""
    original = joint.graph
    try:
        joint.graph = _prepare(original)
        return min_cut_rematerialization_partition(joint, inputs, **options)
    except Exception as error:
        failure = f"Fusewire failed to rewrite a training graph: {error!r}"
    joint.graph = original
    passes = min_cut_rematerialization_partition(joint, inputs, **options)
    warnings.warn(f"{failure}\nIt gives the same results, but may be slower.", stacklevel=1)
    return passes


def backend(graph: fx.GraphModule, inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """`options` are what `torch.compile` passes on, such as `mode`. None has any effect."""
    compiler = aot_autograd(
        inference_compiler=functools.partial(compile_graph, role="inference"),
        fw_compiler=functools.partial(compile_graph, role="forward"),
        bw_compiler=functools.partial(compile_graph, role="backward"),
        partition_fn=_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    return compiler(graph, inputs, **options)
