"""Turning fusion on and off, and seeing what it did."""

import contextlib
from collections.abc import Iterator
from typing import TypedDict

from fusewire._library import ask, library


class Stats(TypedDict):
    """Totals for the process."""

    groups: int
    kernels_compiled: int
    disk_cache_hits: int
    fused_calls: int
    fallback_calls: int
    compile_seconds: float


def set_enabled(on: bool) -> None:
    """Turns fusion on or off for the process.

    While it is off, graphs optimise as in stock PyTorch and existing groups run in ATen.
    """
    library.fusewire_set_enabled(bool(on))


@contextlib.contextmanager
def enabled(on: bool) -> Iterator[None]:
    """Turns fusion on or off for this thread inside a `with` block, whatever `set_enabled` says."""
    previous = library.fusewire_set_thread_enabled(bool(on))
    try:
        yield
    finally:
        library.fusewire_set_thread_enabled(previous)


def stats() -> Stats:
    """What Fusewire has done in this process so far.

    `fused_calls` counts the group calls that ran generated code, and `fallback_calls` those that
    ran in ATen instead.
    """
    totals: Stats = ask("fusewire_stats")
    return totals
