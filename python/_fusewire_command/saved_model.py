"""Loads and calls a saved model, with messages that name the cause of a failure."""

import argparse
import contextlib
import importlib
import os
import sys
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from _fusewire_command import CommandError
from _fusewire_command.exported_file import ExportedFile
from _fusewire_command.inputs import asks_for_gradients
from _fusewire_command.progress import progress
from fusewire import _torchscript, stats
from fusewire._explain.source_lines import printable
from fusewire._library import library, read_environment


def require_fusion() -> None:
    """A command waits for the compiler, whatever FUSEWIRE_ASYNC says."""
    if os.environ.pop("FUSEWIRE_ASYNC", None):
        read_environment()
    if not library.fusewire_is_enabled():
        raise CommandError("FUSEWIRE or PYTORCH_TENSOREXPR turns fusion off. Unset it.")


def set_up(options: argparse.Namespace) -> None:
    for name in options.libraries:
        _import_library(name)
    if options.threads is not None:
        torch.set_num_threads(options.threads)


def _import_library(name: str) -> None:
    path = Path(os.path.expanduser(name))
    is_binary = ".so" in path.suffixes
    if (is_binary or path.suffix == ".py") and not path.is_file():
        raise CommandError(f"cannot import {name}: there is no such file")
    try:
        if is_binary:
            torch.ops.load_library(str(path))
        elif path.suffix == ".py":
            sys.path.insert(0, str(path.resolve().parent))
            importlib.import_module(path.stem)
        else:
            sys.path.insert(0, os.getcwd())  # As `python -m` has it.
            importlib.import_module(name)
    except Exception as error:
        cause = _lines_of(error.__cause__ if is_binary and error.__cause__ else error)[0]
        raise CommandError(f"cannot import {name}: {cause}") from error


def say_if_nothing_fused() -> None:
    if stats()["fused_calls"] == 0:
        print("Nothing fused. `fusewire explain` says why.")


def device_of(options: argparse.Namespace) -> torch.device:
    try:
        device = torch.device(options.device)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise CommandError(f"--device takes cpu, cuda or cuda:N, not {options.device!r}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise CommandError(f"PyTorch finds no GPU {options.device} on this machine")
    return device


def load(options: argparse.Namespace) -> torch.jit.ScriptModule | ExportedFile:
    """Each load has graphs and plans of its own."""
    path, device = Path(options.model), device_of(options)
    is_exported = _is_exported(path)
    with progress(f"Loading {path.name}"):
        if is_exported:
            return ExportedFile(path, device)
        try:
            model: torch.jit.ScriptModule = _torchscript.load(path, map_location=device)
        except Exception as error:
            raise CommandError(f"cannot load {path}: {_cause_of_load_failure(error)}") from error
        if not hasattr(model, "forward"):
            raise CommandError(f"{path} has no forward method")
        is_frozen = not hasattr(model, "training")
        if not is_frozen:
            model.eval()
        if options.freeze and not is_frozen:
            with reporting("torch.jit.freeze failed"):
                model = _torchscript.freeze(model)
    return model


def _is_exported(path: Path) -> bool:
    """Raises unless it is either that or TorchScript."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {Path(name).name for name in archive.namelist()}
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from error
    except zipfile.BadZipFile as error:
        kind = ".pt2" if path.suffix == ".pt2" else "TorchScript"
        raise CommandError(f"{path} is no {kind} file, or is cut short") from error
    if "constants.pkl" in names or "archive_format" in names:
        return "archive_format" in names
    contents = "what torch.save wrote, such as weights" if "data.pkl" in names else "no model"
    raise CommandError(
        f"{path} holds {contents}. Save the model with torch.export.save or torch.jit.save."
    )


def _lines_of(error: BaseException) -> list[str]:
    lines = [printable(line.strip()) for line in str(error).splitlines() if line.strip()]
    return lines or [type(error).__name__]


def _cause_of_load_failure(error: Exception) -> str:
    first = _lines_of(error)[0]
    if "Unknown builtin op" in first:
        return f"{first} Name its library with --import."
    return first


@contextlib.contextmanager
def reporting(what_failed: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, torch.jit.Error, IndexError, TypeError, ValueError) as error:
        # The cause follows TorchScript's traceback.
        lines = _lines_of(error)
        cause = lines[-1] if any("Traceback" in line for line in lines) else lines[0]
        raise CommandError(f"{what_failed}: {cause.removeprefix('RuntimeError: ')}") from error


@contextlib.contextmanager
def calling(
    model: torch.jit.ScriptModule | ExportedFile, inputs: Sequence[str], options: argparse.Namespace
) -> Iterator[None]:
    """For a block that calls the model."""
    which = f"the inputs {' '.join(inputs)}" if inputs else "its own inputs"
    keeps_gradients = options.gradients or _takes_gradients(model) or asks_for_gradients(inputs)
    with torch.set_grad_enabled(keeps_gradients), reporting(f"the model fails on {which}"):
        yield


def _takes_gradients(model: torch.jit.ScriptModule | ExportedFile) -> bool:
    """Whether it calls autograd, and so cannot run without them."""
    if isinstance(model, ExportedFile):
        return False
    graph: Any = model.inlined_graph
    return any(graph.findNode(kind) is not None for kind in ("aten::grad", "aten::backward"))


def copies_of(arguments: Sequence[Any]) -> Any:
    """A model may write to its inputs."""
    return tree_map_only(torch.Tensor, torch.clone, list(arguments))
