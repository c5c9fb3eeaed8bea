"""Chooses by which front end `check` hands a function to Fusewire."""

import contextlib

from harness import scripting
from harness.fx_graphs import ThroughFx

ALL = ("torchscript", "fx")

_in_use = ["torchscript"]


def current():
    return _in_use[-1]


@contextlib.contextmanager
def use(name):
    _in_use.append(name)
    try:
        yield name
    finally:
        _in_use.pop()


def prepare(function, arguments, follows_torchscript=False):
    """The eager function and one that has never run, from a Python function or source text.

    With `follows_torchscript`, FX gets the operators that TorchScript calls and not Python's.
    """
    if current() == "torchscript":
        return scripting.prepare(function, arguments)
    is_text = isinstance(function, str)
    eager = scripting.python_function(function, len(arguments)) if is_text else function
    return eager, ThroughFx(scripting.stock(function) if follows_torchscript else eager)
