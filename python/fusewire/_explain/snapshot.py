"""Saves the state that a model can reach, and puts it back."""

import collections
import contextlib
import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from fusewire._export import ExportedModel

_Restore = Callable[[], object]

# Their objects, such as loggers and compilers, hold the process's state and not a model's.
_SHARED_PACKAGES = frozenset({*sys.stdlib_module_names, "torch", "fusewire"} - {"__main__"})
_HOLDERS = (
    torch.nn.Module,
    torch.Tensor,
    torch.optim.Optimizer,
    torch.optim.lr_scheduler.LRScheduler,
    types.SimpleNamespace,
)
_SEQUENCES = (list, collections.deque)


def reachable_from(root: Any) -> dict[int, Any]:
    """By identity. It follows attributes, containers, closures and the globals that a function
    names."""
    found: dict[int, Any] = {}
    waiting = [root]
    while waiting:
        each = waiting.pop()
        if id(each) not in found and not isinstance(each, int | float | str | type):
            found[id(each)] = each
            waiting += _parts_of(each)
    return found


class Snapshot:
    """What those objects hold themselves. `restore` writes only to what has changed since."""

    def __init__(self, objects: Iterable[Any]) -> None:
        self._storages: set[int] = set()
        self._restores = [restore for each in objects for restore in self._save(each)]

    def restore(self) -> None:
        for restore in self._restores:
            restore()

    def _save(self, value: Any) -> Iterator[_Restore]:
        if isinstance(value, dict):
            yield functools.partial(_restore_items, value, list(value.items()))
        elif isinstance(value, (*_SEQUENCES, set)):
            yield functools.partial(_restore_members, value, list(value))
        elif isinstance(value, types.FunctionType) and not _is_shared(value):
            yield functools.partial(_restore_variables, value, _cells_of(value), _globals_of(value))
        elif isinstance(value, torch._C.ScriptModule):
            yield functools.partial(_restore_attributes, value, _attributes_of(value))
        elif isinstance(value, torch.Generator):
            yield functools.partial(value.set_state, value.get_state())
        elif _has_storage(value):
            version = None if value.is_inference() else value._version
            yield functools.partial(_restore_tensor, value, value.data, version, _grad_of(value))
            storage = value.untyped_storage()
            if storage._cdata not in self._storages:
                self._storages.add(storage._cdata)
                memory = torch.empty(0, dtype=torch.uint8, device=value.device).set_(storage)
                yield functools.partial(_restore_bytes, memory, memory.to("cpu", copy=True))


def _is_shared(value: Any) -> bool:
    """For a class or a function. A wrapper takes the `__module__` of what it wraps."""
    is_function = isinstance(value, types.FunctionType)
    module = value.__globals__.get("__name__") if is_function else value.__module__
    return str(module).partition(".")[0] in _SHARED_PACKAGES


def _parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, (*_SEQUENCES, tuple, set)):
        return value
    if isinstance(value, types.FunctionType):
        named = _globals_of(value).values()
        return [*(held for _, held in _cells_of(value)), *named, value.__defaults__]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, torch._C.ScriptMethod):
        return [value.owner]
    if isinstance(value, torch._C.ScriptModule):
        return _attributes_of(value).values()
    if isinstance(value, ExportedModel):
        return value.state().values()
    if isinstance(value, torch.nn.modules.lazy.LazyModuleMixin):
        return ()  # Its first call makes it another class, for good.
    if not isinstance(value, _HOLDERS) and _is_shared(type(value)):
        return ()
    grad = _grad_of(value) if isinstance(value, torch.Tensor) else None
    return [getattr(value, "__dict__", None), grad]


def _cells_of(function: types.FunctionType) -> list[tuple[Any, Any]]:
    cells = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It is empty.
            cells.append((cell, cell.cell_contents))
    return cells


def _globals_of(function: types.FunctionType) -> dict[str, Any]:
    """Those of an installed package are no model's."""
    if _is_shared(function) or "-packages/" in function.__code__.co_filename:
        return {}
    names: list[str] = []
    codes = [function.__code__]
    while codes:
        code = codes.pop()
        names += code.co_names
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _attributes_of(module: Any) -> dict[str, Any]:
    iterators = torch._C._jit_debug_module_iterators(module)  # type: ignore[attr-defined]
    return dict(iterators["named_attributes"])


def _has_storage(value: Any) -> bool:
    """A subclass that wraps tensors has them among its attributes."""
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and torch._C._has_storage(value) and not (value.is_meta or value.is_nested)


def _grad_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor.grad if tensor.is_leaf else None


def _are_same(now: Iterable[Any], before: Iterable[Any]) -> bool:
    return list(map(id, now)) == list(map(id, before))


def _restore_items(mapping: dict[Any, Any], items: list[tuple[Any, Any]]) -> None:
    if not _are_same(itertools.chain(*mapping.items()), itertools.chain(*items)):
        mapping.clear()
        mapping.update(dict(items))


def _restore_members(container: Any, members: list[Any]) -> None:
    if not _are_same(container, members):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(members)


def _restore_variables(
    function: types.FunctionType, cells: list[tuple[Any, Any]], named: dict[str, Any]
) -> None:
    for cell, held in cells:
        cell.cell_contents = held
    function.__globals__.update(named)


def _restore_attributes(module: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if not isinstance(value, torch._C.ScriptModule) and module.getattr(name) is not value:
            module.setattr(name, value)


def _restore_tensor(
    tensor: torch.Tensor, data: torch.Tensor, version: int | None, grad: torch.Tensor | None
) -> None:
    if not tensor.is_quantized and not tensor.is_set_to(data):
        tensor.data = data
    if _grad_of(tensor) is not grad:
        tensor.grad = grad
    if version is not None and tensor._version != version:  # A pending backward pass checks it.
        torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))


def _restore_bytes(memory: torch.Tensor, saved: torch.Tensor) -> None:
    if not torch.equal(memory.cpu(), saved):
        memory.copy_(saved)
