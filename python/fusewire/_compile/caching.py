"""Keeps compiled graphs in AOTAutograd's cache, from which `save_cache_artifacts` takes them.

That cache's key has Dynamo's graph, its inputs' types, and PyTorch's version and configuration. We
add whatever else shapes our graphs, and leave out the graphs that depend on code which no key has.
"""

import contextlib
import contextvars
import functools
import hashlib
import os
import pickle
import stat
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._dynamo.convert_frame import compile_lock
from torch._functorch import config
from torch._functorch._aot_autograd import autograd_cache
from torch._inductor import codecache
from torch._inductor.output_code import OutputCode
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._python_dispatch import _get_current_dispatch_mode, _pop_mode_temporarily

from fusewire._compile.bodies import CONTROL_FLOW, higher_order_name
from fusewire._compile.direct_calls import breaks_afterwards
from fusewire._compile.examples import memory_of
from fusewire._compile.packs import has_hooks_on_saved_tensors
from fusewire._compile.pickling import to_bytes
from fusewire._library import ask

# All that these do is in their graphs.
_TRANSPARENT = CONTROL_FLOW | {
    "autograd_function_apply",
    "flex_attention",
    "tag_activation_checkpoint",
}
_STABLE_PACKAGES = ("torch", "builtins", "math", "operator", "_operator")

_STORING = {
    "force_autograd_cache": True,
    "bundled_autograd_cache": True,
    # An entry is made when both passes exist, and only while these settings are in force.
    "force_non_lazy_backward_lowering": True,
}

Passes = list[Callable[..., Any]]
_lone_passes: contextvars.ContextVar[Passes | None] = contextvars.ContextVar("passes", default=None)


class CompiledPass(OutputCode):
    """A forward or backward pass, as AOTAutograd calls it and stores it."""

    def __init__(self, run: Callable[..., Any], stands_alone: bool = False) -> None:
        """One that `stands_alone` needs none of AOTAutograd's wrappers, and is not boxed."""
        super().__init__()
        self._run = run
        self._boxed_call = True
        self._stands_alone = stands_alone
        self._offer()

    def _offer(self) -> None:
        if self._stands_alone and (passes := _lone_passes.get()) is not None:
            passes.append(self._run)

    def __call__(self, inputs: Any) -> Any:
        arguments = inputs if self._stands_alone else (inputs,)
        if torch._C._len_torch_dispatch_stack() and _is_watching_for_aliases():
            with _pop_mode_temporarily():
                return self._run(*arguments)
        return self._run(*arguments)

    def prepare_for_serialization(self) -> None:
        """AOTAutograd calls it on a copy, and pickles that."""
        try:
            self._stored = _identity(), to_bytes(self._run)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            reason = f"Fusewire cannot store the graph: {error}"
            raise autograd_cache.BypassAOTAutogradCache(reason) from error
        del self._run

    def post_compile(self, *_arguments: Any, **_keywords: Any) -> None:
        """AOTAutograd calls it on what it has unpickled."""
        identity, pickled = self._stored
        if identity != _identity():
            raise RuntimeError(
                "This graph was compiled by another build of Fusewire, or for another PyTorch. "
                "Compile it again with the installed ones."
            )
        self._run = pickle.loads(pickled)
        self._offer()

    def set_triton_bundle(self, triton_bundle: Any) -> None:
        """It has no Triton kernels."""


@contextlib.contextmanager
def collecting_lone_passes() -> Iterator[Passes]:
    """Those that stand alone, whether they are compiled within it or come from the cache."""
    passes: Passes = []
    before = _lone_passes.set(passes)
    try:
        yield passes
    finally:
        _lone_passes.reset(before)


@contextlib.contextmanager
def graph_cache(module: fx.GraphModule, inputs: Sequence[Any], autotunes: bool) -> Iterator[None]:
    """Within it, AOTAutograd looks for Dynamo's graph in its cache, and stores what is missing."""
    is_cached = _may_use_disk() and _is_self_contained(module) and are_plain(inputs)
    if is_cached:
        circumstances = _identity(), autotunes, _global_state(), _details_of(module, inputs)
        tag = hashlib.sha256(repr(circumstances).encode()).hexdigest()
    else:
        tag = uuid.uuid4().hex  # `aot_compile` goes through the cache in any case.
    # A loaded graph is given no tokens for its side effects, so it must make them itself.
    settings = {"unlift_effect_tokens": True} | (_STORING if is_cached else {})
    tag = f"{torch.compiler.config.cache_key_tag} fusewire {tag}"
    with (
        compile_lock,  # Dynamo holds it already, but `aot_compile` does not.
        torch.compiler.config.patch(cache_key_tag=tag),  # type: ignore[attr-defined]
        config.patch(settings),
        _without_inductors_part_of_keys(),
    ):
        yield


@contextlib.contextmanager
def _without_inductors_part_of_keys() -> Iterator[None]:
    """Making a key would load Inductor's code generators and hash all of PyTorch and of Triton.

    That takes 1.6 seconds, which is longer than tracing ResNet-18. Our own tag has the versions.
    """
    with contextlib.ExitStack() as stack:
        for holder, name, answer in (
            (codecache, "init_backend_registration", None),
            (codecache, "torch_key", _identity().encode()),
            (codecache.CacheBase, "get_system", {"hash": _identity()}),
            (autograd_cache, "has_triton_package", False),
        ):
            if hasattr(holder, name):
                stack.enter_context(mock.patch.object(holder, name, return_value=answer))
        yield


@functools.cache
def _identity() -> str:
    """Of the library, of the back end's source, and of the PyTorch that they run on."""
    versions = ask("fusewire_build_id"), str(torch.__version__), torch.version.git_version
    digest = hashlib.sha256(repr(versions).encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _may_use_disk() -> bool:
    """Loading an entry runs its code, so no other user may be able to leave one."""
    if not ask("fusewire_has_disk_cache") or not config.enable_autograd_cache:
        return False
    try:
        folder = os.stat(cache_dir())
    except OSError:
        return False
    return folder.st_uid == os.geteuid() and not folder.st_mode & stat.S_IWOTH


def _nodes_of(module: fx.GraphModule) -> Iterator[fx.Node]:
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            yield from each.graph.nodes


def _is_self_contained(module: fx.GraphModule) -> bool:
    """A custom operator's shapes and gradients, say, come from code that may change unnoticed."""
    return all(map(_means_the_same_in_any_process, _nodes_of(module)))


def _means_the_same_in_any_process(node: fx.Node) -> bool:
    if node.op == "get_attr":
        return all(higher_order_name(user) for user in node.users)  # Not a constant.
    if node.op != "call_function":
        return node.op != "call_module"
    if name := higher_order_name(node):
        return name in _TRANSPARENT
    if isinstance(node.target, OpOverload | OpOverloadPacket):
        return str(node.target).startswith(("aten.", "prims."))
    package = str(getattr(node.target, "__module__", None)).partition(".")[0]
    return package in _STABLE_PACKAGES and not isinstance(node.target, torch.library.CustomOpDef)


def are_plain(inputs: Sequence[Any]) -> bool:
    """A subclass brings code of its own. Tracing also depends on how inputs overlap."""
    tensors = [each for each in inputs if not isinstance(each, int | torch.SymInt)]
    if any(type(each) not in (torch.Tensor, torch.nn.Parameter) for each in tensors):
        return False
    if any(each.layout != torch.strided or each.is_nested for each in tensors):
        return False
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors)):
        return False
    return len(set(map(memory_of, tensors))) == len(tensors)


def _details_of(module: fx.GraphModule, inputs: Sequence[Any]) -> list[object]:
    """The source lines that `explain` shows, and facts about inputs that tracing may rely on."""
    details: list[object] = [node.meta.get("stack_trace") for node in _nodes_of(module)]
    details.append(breaks_afterwards(module))
    for each in inputs:
        if isinstance(each, torch.Tensor):
            details.append((each.storage_offset(), each.is_leaf, each._is_view()))
    return details


def _global_state() -> list[object]:
    """What chooses the operators into which tracing turns a call, and what is saved."""
    backends = torch.backends
    devices = "cpu", "cuda"
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return [
        [(torch.cuda.get_device_name(gpu), backends.cudnn.version()) for gpu in gpus],
        [torch.is_autocast_enabled(each) and torch.get_autocast_dtype(each) for each in devices],
        torch.get_default_dtype(),
        torch.is_inference_mode_enabled(),
        has_hooks_on_saved_tensors(),
        backends.cpu.get_cpu_capability(),
        backends.mkldnn.enabled,
        backends.cudnn.enabled,
        backends.opt_einsum.enabled and backends.opt_einsum.strategy,
        backends.cuda.cudnn_sdp_enabled(),
        backends.cuda.flash_sdp_enabled(),
        backends.cuda.math_sdp_enabled(),
        backends.cuda.mem_efficient_sdp_enabled(),
        backends.cuda.fp16_bf16_reduction_math_sdp_allowed(),
        torch._C._get_sdp_priority_order(),
    ]


def _is_watching_for_aliases() -> bool:
    """AOTAutograd watches a first call for custom operators that return an input unannounced.

    Under any such mode a group runs in ATen. It makes no assumption about what those return.
    """
    return type(_get_current_dispatch_mode()).__name__ == "_AnalyzeCustomOpInputOutputMode"
