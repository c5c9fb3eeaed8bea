"""How pip builds Fusewire. None of this is installed."""
