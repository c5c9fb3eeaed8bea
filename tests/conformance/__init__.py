"""Compares Fusewire with eager on `op_db`, PyTorch's own catalogue of operators and their inputs.

`tools/conformance` runs it. Start at `command.py`.
"""
