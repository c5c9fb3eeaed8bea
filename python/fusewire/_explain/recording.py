"""Calls a model while the library records. See fuser/explain/python_interface.cpp."""

import ctypes
import dataclasses
import inspect
import json
import sys
import time
import weakref
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from fusewire import _torchscript
from fusewire._explain.advice import Circumstances, advice_on
from fusewire._explain.report import Report
from fusewire._explain.report_reader import read_report
from fusewire._explain.stand_ins import (
    Arguments,
    Model,
    copies_of,
    is_compiled,
    is_scripted,
    standing_in_for,
)
from fusewire._library import ask, library

# TorchScript profiles a graph before it optimises it, and likewise the graphs within that.
CALLS_TO_WARM_UP = 3


class _Recording:
    """Owns the calls that the library has recorded, and later their kernels."""

    def __init__(self) -> None:
        self._handle = ctypes.c_void_p(ask("fusewire_make_recording"))
        weakref.finalize(self, library.fusewire_free_recording, self._handle).atexit = False

    def add_call(self, model: Model, arguments: Arguments) -> Circumstances:
        gpus, graphs_before = _gpus_in_use(), _count_dynamos_graphs()
        with copies_of(arguments) as (args, kwargs):
            try:
                self._ask("fusewire_start_call", json.dumps(gpus).encode())
                start = time.perf_counter()
                result = model(*args, **kwargs)
                seconds = time.perf_counter() - start
            finally:
                ran_graph = self._ask("fusewire_end_call")
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        return Circumstances(
            ran_graph=ran_graph,
            result_needs_gradient=any(each.grad_fn is not None for each in tensors),
            compiled_again=_count_dynamos_graphs() != graphs_before,
            waited_for_gpu=any(each.is_cuda for each in tensors),
            seconds=seconds,
        )

    def report(self) -> Report:
        return read_report(self._ask("fusewire_explain_recording"), self._list_kernel)

    def _list_kernel(self, position: int) -> dict[str, str]:
        return dict(self._ask("fusewire_list_kernel", position))

    def _ask(self, name: str, *arguments: int | bytes) -> Any:
        answer = ask(name, self._handle, *arguments)
        if isinstance(answer, str):
            raise RuntimeError(f"Fusewire could not explain the call: {answer}")
        return answer


def record(model: Model, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Report:
    if not callable(model):
        raise TypeError(f"explain takes a module or a function, not a {type(model).__name__}")
    if inspect.ismethod(model) and model.__name__ == "forward" and callable(model.__self__):
        model = model.__self__
    report = _record_calls(model, (args, kwargs))
    if report is not None:
        return report
    try:
        scripted = _torchscript.script(model)
    except Exception as error:
        raise ValueError(
            "The model ran no compiled code, and torch.jit.script failed on it. Give explain "
            'torch.compile(model, backend="fusewire"), or what fusewire.load makes of the model.'
        ) from error
    report = _record_calls(scripted, (args, kwargs))
    assert report is not None
    note = "The model is not compiled, so it does not fuse. This is torch.jit.script(model)."
    return dataclasses.replace(report, notes=[note, *report.notes])


def _record_calls(model: Model, arguments: Arguments) -> Report | None:
    """None if the model is plain Python."""
    recording = _Recording()
    with (
        torch.random.fork_rng(_gpus_in_use()),
        torch.autograd.set_multithreading_enabled(False),  # Only this thread is recorded.
        standing_in_for(model) as stand_in,
    ):
        first = _Recording().add_call(stand_in, arguments)
        if not (first.ran_graph or is_scripted(model) or is_compiled(model)):
            return None
        calls = [recording.add_call(stand_in, arguments) for _ in range(CALLS_TO_WARM_UP)]
    last = dataclasses.replace(calls[-1], seconds=min(call.seconds for call in calls))
    report = recording.report()
    return dataclasses.replace(report, notes=list(advice_on(report, last)))


def _gpus_in_use() -> list[int]:
    """To touch any other would make a context on it."""
    if not torch.cuda.is_initialized():
        return []
    has_context = torch._C._cuda_hasPrimaryContext  # type: ignore[attr-defined]
    return list(filter(has_context, range(torch.cuda.device_count())))


def _count_dynamos_graphs() -> int:
    utilities = sys.modules.get("torch._dynamo.utils")  # Importing it takes seconds.
    return 0 if utilities is None else int(utilities.counters["stats"]["unique_graphs"])
