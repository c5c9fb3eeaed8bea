"""Chooses the back end and the options that new groups are made with."""

import contextlib
import dataclasses
import functools
import os

import torch

from fusewire import _testing

_testing.restore_torchscript()

DEFAULT = ("interpreter", "avx512", "avx2", "simulated_gpu_nvrtc", "cuda")
# `native` is the host's widest vectors. `simulated_gpu` saves NVRTC's 80 ms a kernel.
ALL = (*DEFAULT, "native", "sse2", "simulated_gpu")


@dataclasses.dataclass(frozen=True)
class Backend:
    name: str

    @property
    def device(self):
        return "cuda" if self.name == "cuda" else "cpu"

    @property
    def target(self):
        return "native" if self.name in ("interpreter", "cuda") else self.name

    @property
    def switch(self):
        """The value of FUSEWIRE_BACKEND."""
        return "interpreter" if self.name == "interpreter" else "native"


_in_use = [Backend("native")]


def current():
    return _in_use[-1]


@functools.cache
def is_available(name):
    if name == "interpreter":
        return True
    if name == "cuda":
        return torch.cuda.is_available()
    # Every build with LLVM has the narrowest vectors.
    available = _testing.set_target("sse2" if name == "native" else name)
    _testing.set_target(current().target)
    return available


@contextlib.contextmanager
def use(name):
    _in_use.append(Backend(name))
    try:
        _testing.set_target(current().target)
        with environment(FUSEWIRE_BACKEND=current().switch):
            yield current()
    finally:
        _in_use.pop()
        _testing.set_target(current().target)


@contextlib.contextmanager
def environment(**variables):
    """Sets environment variables, or unsets those given as None, and has Fusewire read them."""
    previous = {name: os.environ.get(name) for name in variables}
    try:
        _apply(variables)
        yield
    finally:
        _apply(previous)


def _apply(variables):
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = str(value)
    _testing.read_environment()
