"""Loads libfusewire.so and declares its C interface."""

import ctypes
import json
import warnings
from pathlib import Path
from typing import Any

import torch

_FOLDER = Path(__file__).parent / "lib"
_HOW_TO_REBUILD = (
    "To build it for this PyTorch, run in Fusewire's source folder: "
    "python -m pip install --force-reinstall --no-deps ."
)


def _check_torch_version() -> None:
    """PyTorch's binary interface changes with each minor version, and a mismatch can crash."""
    record = _FOLDER / "torch_version.txt"
    if not record.exists():
        raise ImportError(f"Fusewire's library is missing from {_FOLDER}. {_HOW_TO_REBUILD}")
    built_for = record.read_text().strip()
    if torch.__version__.split(".")[:2] != built_for.split("."):
        raise ImportError(
            f"Fusewire was built for PyTorch {built_for}, but this is PyTorch {torch.__version__}. "
            + _HOW_TO_REBUILD
        )


def _load() -> ctypes.CDLL:
    _check_torch_version()
    try:
        return ctypes.CDLL(str(_FOLDER / "libfusewire.so"))
    except OSError as error:
        raise ImportError(f"Fusewire's library did not load: {error}. {_HOW_TO_REBUILD}") from error


def ask(name: str, *arguments: int | bytes | ctypes.c_size_t | ctypes.c_void_p | None) -> Any:
    """Calls a function of the library that answers in JSON."""
    function = getattr(library, name)
    function.restype = ctypes.c_char_p
    return json.loads(function(*arguments))


def read_environment() -> None:
    """Reads Fusewire's variables, with a warning for each value that makes no sense."""
    for line in ask("fusewire_read_environment"):
        warnings.warn(line, stacklevel=2)


library = _load()
read_environment()
