"""`fusewire cache`."""

import argparse
import os
from typing import TypedDict, cast

from _fusewire_command import CommandError
from fusewire._library import ask, library

REMEDY = "Set FUSEWIRE_CACHE_DIR to a folder of your own."
OFF = f"The disk cache is off. {REMEDY}"


class State(TypedDict):
    folder: str
    entries: int
    bytes: int
    max_bytes: int
    obstacle: str  # Why nothing can be stored, if that is so.


def state() -> State | None:
    answer = ask("fusewire_describe_cache")
    if answer is None:
        return None
    return cast(State, answer | {"folder": os.fsdecode(bytes(answer["folder"]))})


def summary(of: State) -> str:
    kernels = f"{of['entries']} kernel{'' if of['entries'] == 1 else 's'}"
    size = f"{of['bytes'] / 2**20:.1f} of {of['max_bytes'] / 2**20:.0f} MiB"
    return f"{of['folder']} holds {kernels}, in {size}."


def run(options: argparse.Namespace) -> None:
    before = state()
    if before is None:
        print(OFF)
    elif options.action == "show":
        print(summary(before))
        if before["obstacle"]:
            print(f"New kernels are not kept: {before['obstacle']}. {REMEDY}")
    else:
        library.fusewire_clear_cache()
        after = state() or before
        if after["entries"] or (after["obstacle"] and not before["entries"]):
            raise CommandError(after["obstacle"] or f"some files stay. {summary(after)}")
        print(f"Cleared {before['folder']}. Kernels removed: {before['entries']}.")
