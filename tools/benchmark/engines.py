"""The ways to run a function that the benchmark compares."""

import contextlib
import dataclasses
import functools
import os
import types
from collections.abc import Callable, Iterator

import torch

import fusewire
from benchmark.workloads import Function
from fusewire import _testing

Context = Callable[[], contextlib.AbstractContextManager[object]]


@dataclasses.dataclass(frozen=True)
class Contestant:
    """A function, and the context that its calls need. Entering that context is not timed."""

    function: Function
    context: Context = contextlib.nullcontext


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


def _fusewire(context: Context, function: Function) -> Contestant:
    return Contestant(torch.jit.script(_own_copy(function)), context)


@contextlib.contextmanager
def _symbolic_sizes() -> Iterator[None]:
    before = torch._C._jit_set_fusion_strategy([("DYNAMIC", 20)])
    try:
        yield
    finally:
        torch._C._jit_set_fusion_strategy(before)


@contextlib.contextmanager
def _relaxed_numerics() -> Iterator[None]:
    os.environ["FUSEWIRE_NUMERICS"] = "relaxed"
    _testing.read_environment()
    try:
        yield
    finally:
        del os.environ["FUSEWIRE_NUMERICS"]
        _testing.read_environment()


Engines = dict[str, Callable[[Function], Contestant]]

ENGINES: Engines = {
    "eager": Contestant,
    "stock": _stock,
    "inductor": functools.partial(_compiled, "inductor"),
    "fusewire": functools.partial(_fusewire, lambda: fusewire.enabled(True)),
}
# Fusewire with other than its default settings.
VARIANTS: Engines = {
    "symbolic": functools.partial(_fusewire, _symbolic_sizes),
    "relaxed": functools.partial(_fusewire, _relaxed_numerics),
}
TORCH_COMPILE_ENGINES: Engines = {
    "eager": Contestant,
    "inductor": ENGINES["inductor"],
    "fusewire": functools.partial(_compiled, "fusewire"),
}
