"""Runs code in a Python of its own."""

import os
import subprocess
import sys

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
