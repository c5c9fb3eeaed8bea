"""Finds the PyTorch that a build is for. As a script, it prints what it found as a CMake list."""

import os
import subprocess
import sys
from typing import NamedTuple

_PRINT_FACTS = """
import torch
minor = ".".join(torch.__version__.split(".")[:2])
print(torch.__path__[0], minor, int(torch.compiled_with_cxx11_abi()), sep="\\n")
"""


class InstalledTorch(NamedTuple):
    folder: str
    minor_version: str  # Such as 2.14.
    cxx11_abi: str  # 0 or 1.


def find_torch() -> InstalledTorch:
    # Without autoloading, an installed Fusewire cannot get in the way of building its successor.
    variables = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    # pip isolates a build through PYTHONPATH, so with -E Python sees the environment it is for.
    for flags in ("-c", "-Ec"):
        command = [sys.executable, flags, _PRINT_FACTS]
        process = subprocess.run(command, env=variables, capture_output=True, text=True)
        if process.returncode == 0:
            return InstalledTorch(*process.stdout.splitlines()[-3:])
    sys.exit(
        f"{process.stderr}\n{sys.executable} cannot import torch, which Fusewire is built against. "
        "Install torch first. With an installer other than pip, turn off build isolation. "
        "With CMake, set Python_EXECUTABLE."
    )


if __name__ == "__main__":
    print(*find_torch(), sep=";", end="")
