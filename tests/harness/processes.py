"""Runs code in a Python of its own."""

import os
import subprocess
import sys

from harness import backends

_SECONDS_BEFORE_IT_COUNTS_AS_HUNG = 300


def run_program(*command, **variables):
    """Of Fusewire's variables, the process sees only those that are given. None unsets one."""
    inherited = {name: value for name, value in os.environ.items() if "FUSEWIRE" not in name}
    chosen = inherited | {"FUSEWIRE_CACHE_DIR": "off"} | variables
    return subprocess.run(
        [str(word) for word in command],
        env={name: str(value) for name, value in chosen.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=_SECONDS_BEFORE_IT_COUNTS_AS_HUNG,
    )


def run_python(code, *arguments, **variables):
    return run_program(sys.executable, "-c", code, *arguments, **variables)


def output_of(process):
    """Of a process that must have succeeded."""
    __tracebackhide__ = True
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


_JOINING = """
import os, sys, tempfile, torch
from torch import distributed

meeting_place = os.path.join(tempfile.mkdtemp(), "store")
child = os.fork()
rank = int(child == 0)
distributed.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=2)
"""

_PARTING = """
distributed.destroy_process_group()
if child:
    assert os.waitpid(child, 0)[1] == 0
    print("both succeeded")
"""


def run_in_two_processes(code):
    """Asserts that `code` succeeds in a gloo group on loopback. It sees its `rank`."""
    __tracebackhide__ = True
    process = run_python(
        _JOINING + code + _PARTING,
        FUSEWIRE_BACKEND=backends.current().switch,
        FUSEWIRE_FALLBACK="never",
        GLOO_SOCKET_IFNAME="lo",
    )
    assert process.stdout == "both succeeded\n", process.stderr
