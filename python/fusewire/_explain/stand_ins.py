"""Copies of a model and its inputs, whose calls leave no trace on the originals."""

import contextlib
import copy
import inspect
import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from fusewire import _torchscript
from fusewire._explain.snapshot import Snapshot, reachable_from
from fusewire._export import ExportedModel

Model = Callable[..., Any]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def is_scripted(model: Model) -> bool:
    kinds = (torch.jit.ScriptModule, torch.jit.ScriptFunction, torch._C.ScriptMethod)
    return isinstance(model, kinds)


def is_compiled(model: object) -> bool:
    """Whether `torch.compile` has wrapped the function, or any part of the module."""
    if not isinstance(model, torch.nn.Module):
        return hasattr(model, "_torchdynamo_orig_callable")
    return any(
        each._compiled_call_impl is not None or is_compiled(vars(each).get("forward"))
        for each in model.modules()
    )


def _is_lost_in_copy(module: torch.nn.Module) -> bool:
    """Whether the module is compiled, and a copy would not be, or would still call the original."""
    if "_orig_mod" in module._modules:  # It hands even `__deepcopy__` to the module that it wraps.
        return hasattr(module, "__deepcopy__")
    return module._compiled_call_impl is not None or is_compiled(vars(module).get("forward"))


@contextlib.contextmanager
def copies_of(arguments: Arguments) -> Iterator[Arguments]:
    """Tensors are copied, and share memory as the originals do. Other objects are restored."""
    storages: dict[int, Any] = {}
    copies: dict[int, torch.Tensor] = {}

    def copy_of(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in copies:
            # Unlike `clone`, this keeps gaps and broadcast dimensions, on which kernels depend.
            made = copy.deepcopy(tensor.detach(), storages).requires_grad_(tensor.requires_grad)
            made = made if tensor.is_leaf else made.clone()
            marks = {name: v for name, v in vars(tensor).items() if name.startswith("_dynamo")}
            vars(made).update(marks)
            copies[id(tensor)] = made
        return copies[id(tensor)]

    others = [leaf for leaf in tree_leaves(arguments) if not isinstance(leaf, torch.Tensor)]
    snapshot = Snapshot(reachable_from(others).values())
    try:
        yield tree_map_only(torch.Tensor, copy_of, arguments)
    finally:
        snapshot.restore()


@contextlib.contextmanager
def standing_in_for(model: Model) -> Iterator[Model]:
    """Gives a copy, or else the model itself. Whatever the two share is restored afterwards."""
    stand_in = _with_graphs_of_its_own(model) or _deep_copy(model)
    shared = reachable_from(model)
    if stand_in is not None:
        shared = {key: each for key, each in reachable_from(stand_in).items() if key in shared}
    snapshot = Snapshot(shared.values())
    try:
        yield model if stand_in is None else stand_in
    finally:
        snapshot.restore()


def _with_graphs_of_its_own(model: Any) -> Model | None:
    """TorchScript optimises a graph for good, for the gradient mode of its first calls. So this is
    for a model that it has yet to optimise. Any other is best explained as it is."""
    if not is_scripted(model) or _is_optimised(model):
        return None
    is_method = isinstance(model, torch._C.ScriptMethod)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That TorchScript is deprecated.
            saved = (model.owner if is_method else model).save_to_buffer()
            loaded = _torchscript.load(io.BytesIO(saved))
    except RuntimeError:  # It calls Python, for example.
        return None
    method: Model = getattr(loaded, model.name if is_method else "forward")
    return method


def _is_optimised(model: Any) -> bool:
    is_method = isinstance(model, torch._C.ScriptMethod)
    if is_method and model.name != "forward":
        return False  # Only `forward` tells.
    try:
        return bool((model.owner if is_method else model).get_debug_state().execution_plans)
    except RuntimeError:
        return False


def _deep_copy(model: Any) -> Model | None:
    """That of a TorchScript module shares its graphs, and so its plans."""
    owner = model.__self__ if inspect.ismethod(model) else model
    if isinstance(owner, torch.nn.Module) and any(map(_is_lost_in_copy, owner.modules())):
        return None
    stand_in: Model | None = None
    with contextlib.suppress(Exception):  # Each attribute's class has its own way to refuse.
        if isinstance(model, torch._C.ScriptMethod):
            stand_in = copy.deepcopy(model.owner)._get_method(model.name)
        elif isinstance(owner, torch.nn.Module | ExportedModel):
            stand_in = copy.deepcopy(model)
    return stand_in
