"""`fusewire doctor`. It imports torch and the package late, since either may be what is broken."""

import argparse
import importlib.metadata
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from typing import Literal, NamedTuple

from _fusewire_command import CommandError

_TRIAL = "def trial(x):\n    return torch.tanh(x * 2 + 1).sum(-1)\n"


class _Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


def run(options: argparse.Namespace) -> None:
    has_failed = False
    for verdict, subject, text in _examine():
        print(f"{verdict:<6}{subject:<12}{text}", flush=True)
        has_failed |= verdict == "FAIL"
    if has_failed:
        raise CommandError("Fusewire does not work as it should here.")


def _examine() -> Iterator[_Finding]:
    yield _Finding("ok", "Python", f"{platform.python_version()}, {sys.executable}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            import torch
        except Exception as error:
            yield _Finding("FAIL", "PyTorch", str(error))
            return
        yield _Finding("ok", "PyTorch", torch.__version__)
        try:
            import fusewire
        except ImportError as error:
            yield _Finding("FAIL", "Fusewire", str(error))
            return
    yield _Finding("ok", "Fusewire", f"{_version()}, {fusewire.__path__[0]}")

    for name, value in sorted(os.environ.items()):
        if name.startswith(("FUSEWIRE", "PYTORCH_TENSOREXPR")):
            yield _Finding("note", "Variable", f"{name}={value}")
    for message in (str(each.message) for each in caught):
        if message.startswith(("FUSEWIRE", "PYTORCH_TENSOREXPR")):
            yield _Finding("FAIL", "Variable", message)
    yield _examine_cache()
    yield _examine_device(-1)
    for gpu in range(torch.cuda.device_count()):
        yield _examine_device(gpu)
    if torch.cuda.device_count() == 0:
        yield _Finding("note", "cuda", "PyTorch finds no GPU.")


def _version() -> str:
    try:
        return importlib.metadata.version("fusewire")
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _examine_cache() -> _Finding:
    from _fusewire_command import cache

    state = cache.state()
    if state is None:
        return _Finding("note", "Cache", cache.OFF)
    if state["obstacle"]:
        return _Finding("note", "Cache", f"{state['obstacle']}. {cache.REMEDY}")
    return _Finding("ok", "Cache", cache.summary(state))


def _examine_device(gpu: int) -> _Finding:
    from fusewire._library import ask

    device = "cpu" if gpu < 0 else f"cuda:{gpu}"
    backend = ask("fusewire_describe_backend", gpu)
    if failure := backend.get("failure") or _run_trial(device):
        return _Finding("FAIL", device, failure)
    tools = f"{backend['compiler']}, with {backend['library']} for products"
    return _Finding("ok", device, f"A trial kernel ran: {tools}.")


def _run_trial(device: str) -> str | None:
    """Returns what went wrong."""
    import torch

    import fusewire

    try:
        trial = torch.jit.CompilationUnit(_TRIAL).trial
        x = torch.randn(5, 37, device=device)
        fused_before = fusewire.stats()["fused_calls"]
        explanation = fusewire.explain(trial, x)
        if fusewire.stats()["fused_calls"] == fused_before:
            return f"A trial function did not fuse.\n\n{explanation}\n"
        torch.testing.assert_close(trial(x), torch.tanh(x * 2 + 1).sum(-1))
    except (RuntimeError, AssertionError) as error:
        return f"A trial function failed: {error}"
    return None
