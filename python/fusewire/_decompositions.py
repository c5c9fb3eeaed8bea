"""Lets users' own operators fuse."""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.library import CustomOpDef

from fusewire import _torchscript
from fusewire._library import library


def register_decomposition(op: str | Callable[..., Any], fn: Callable[..., Any]) -> None:
    """Lets the operator `op` fuse, in the graphs that TorchScript optimises from now on.

    `op` is `torch.ops.ns.name`, one of its overloads, what `torch.library.custom_op` returned, or
    "ns::name". `fn` is a scriptable or scripted function that computes the same, from all the
    operator's arguments in their order. Wherever `fn` is not compiled, `op` itself runs.

    Raises `ValueError` if `fn` does not fit the schema, leads back to `op` or writes to an
    argument, or if `op` itself writes to an argument or returns an alias.
    """
    if not hasattr(library, "fusewire_register_decomposition"):
        raise RuntimeError("fn must be scripted, and this build has FUSEWIRE_TORCHSCRIPT off")
    name = _name_of(op)
    if not (inspect.isfunction(fn) or isinstance(fn, torch.jit.ScriptFunction)):
        raise TypeError(f"fn must be a Python function or a ScriptFunction, not {type(fn)}")
    scripted = _torchscript.script(fn)
    if not isinstance(scripted, torch.jit.ScriptFunction):
        return  # PYTORCH_JIT=0, under which nothing fuses.
    saved = scripted.save_to_buffer({})
    register = library.fusewire_register_decomposition
    register.restype = ctypes.c_char_p
    error = register(name.encode(), saved, ctypes.c_size_t(len(saved)))
    if error is not None:
        raise ValueError(error.decode(errors="replace"))


def _name_of(op: object) -> str:
    if isinstance(op, CustomOpDef):
        op = op._opoverload
    if isinstance(op, OpOverload):
        return f"{op._schema.name}.{op._schema.overload_name or 'default'}"
    if isinstance(op, OpOverloadPacket):
        return op._qualified_op_name
    if isinstance(op, str):
        return op
    raise TypeError(f"op must be an operator, such as torch.ops.ns.name, not {type(op)}")
