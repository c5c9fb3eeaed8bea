"""TorchScript's Python functions, which PyTorch 2.16 no longer offers as members of `torch.jit`."""

from torch.jit._async import fork, wait
from torch.jit._freeze import freeze, optimize_for_inference
from torch.jit._fuser import set_fusion_strategy
from torch.jit._script import interface, script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = [
    "fork",
    "freeze",
    "interface",
    "load",
    "optimize_for_inference",
    "save",
    "script",
    "set_fusion_strategy",
    "trace",
    "wait",
]
