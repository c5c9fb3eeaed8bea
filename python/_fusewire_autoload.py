"""Loads Fusewire during `import torch` if FUSEWIRE=1, through a `torch.backends` entry point.

It stands outside the package because `import fusewire` imports torch, which would then look for the
entry point in a package that is only half imported.
"""

import importlib
import logging
import os


def load_if_asked() -> None:
    """Never raises, since that would break `import torch`."""
    if os.environ.get("FUSEWIRE", "").strip().lower() not in {"1", "on", "true", "yes"}:
        return
    try:
        importlib.import_module("fusewire")
    except Exception as error:
        # Not warnings.warn, which raises under -W error.
        logging.getLogger("fusewire").warning("FUSEWIRE is set, but nothing will fuse: %s", error)
