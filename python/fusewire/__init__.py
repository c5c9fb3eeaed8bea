"""A fusion compiler for PyTorch. Importing it turns fusion on for TorchScript."""

from fusewire._controls import enabled, set_enabled, stats
from fusewire._decompositions import register_decomposition

__all__ = ["enabled", "register_decomposition", "set_enabled", "stats"]
