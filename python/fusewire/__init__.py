"""A fusion compiler for PyTorch. Importing it turns fusion on for TorchScript."""

from fusewire._controls import enabled, set_enabled, stats

__all__ = ["enabled", "set_enabled", "stats"]
