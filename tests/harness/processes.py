"""Runs code in a Python of its own."""

import os
import subprocess
import sys


def run_python(code, *arguments, **variables):
    """Of Fusewire's variables, the process sees only those that are given."""
    environment = {name: value for name, value in os.environ.items() if "FUSEWIRE" not in name}
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True)
