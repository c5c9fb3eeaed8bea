"""The ways to run a function that the benchmark compares, all with their default settings."""

import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable

import torch

import fusewire
from benchmark.workloads import Function


@dataclasses.dataclass(frozen=True)
class Contestant:
    """A function, and the context that its calls need. Entering that context is not timed."""

    function: Function
    context: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext


def _own_copy(function: Function) -> Function:
    """Both compilers remember a function that they have seen, by its object or its code."""
    copy = types.FunctionType(function.__code__.replace(), function.__globals__)
    copy.__annotations__ = function.__annotations__
    return copy


def _stock(function: Function) -> Contestant:
    return Contestant(torch.jit.script(_own_copy(function)), lambda: fusewire.enabled(False))


def _compiled(backend: str, function: Function) -> Contestant:
    torch.compiler.reset()  # Or the second size of a workload would get dynamic shapes.
    return Contestant(torch.compile(_own_copy(function), backend=backend))


def _fusewire(function: Function) -> Contestant:
    return Contestant(torch.jit.script(_own_copy(function)), lambda: fusewire.enabled(True))


Engines = dict[str, Callable[[Function], Contestant]]

ENGINES: Engines = {
    "eager": Contestant,
    "stock": _stock,
    "inductor": functools.partial(_compiled, "inductor"),
    "fusewire": _fusewire,
}
TORCH_COMPILE_ENGINES: Engines = {
    "eager": Contestant,
    "inductor": ENGINES["inductor"],
    "fusewire": functools.partial(_compiled, "fusewire"),
}
