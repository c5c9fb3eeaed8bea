"""The back end of `torch.compile`, which finds it by an entry point.

AOTAutograd turns what Dynamo captured into graphs of ATen operators, forward and backward. Each
is converted to TorchScript's IR, and from there on is compiled as a scripted function is.
"""

import copy
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from fusewire._compile.channels_last import keep_images_channels_last
from fusewire._compile.narrow_positions import narrow_positions_of_maxima
from fusewire._compile.pieces import compile_graph

aten = torch.ops.aten

# These have no lowering, but torch's own definitions of them are a few operators that fuse.
_DECOMPOSED = (
    aten._euclidean_dist,
    aten.addr,
    aten.binary_cross_entropy_backward,
    aten.diagonal_backward,
    aten.glu_backward,
    aten.huber_loss_backward,
    aten.log_sigmoid_backward,
    aten.log_sigmoid_forward,
    aten.logit_backward,
    aten.mish_backward,
    aten._prelu_kernel,
    aten._prelu_kernel_backward,
    aten.smooth_l1_loss_backward,
    aten._weight_norm_interface,
)


def _decompositions() -> Any:
    table = get_decompositions(_DECOMPOSED)
    # Dynamo writes `addcmul_` and its kin with this, and registers it only once it has.
    if hasattr(torch.ops.prims, "fma"):
        table[torch.ops.prims.fma.default] = lambda a, b, c: a * b + c
    return table


def _partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
    """The rewrites only save time and memory, so a graph on which they fail does without them."""
    original = joint.graph
    try:
        rewritten = copy.deepcopy(original)
        narrow_positions_of_maxima(rewritten)
        keep_images_channels_last(rewritten)
        joint.graph = rewritten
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
        decompositions=_decompositions(),
        keep_inference_input_mutations=True,
    )
    return compiler(graph, inputs, **options)
