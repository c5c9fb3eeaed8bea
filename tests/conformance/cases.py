"""One call to compare."""

import dataclasses
from collections.abc import Callable

import torch


@dataclasses.dataclass(frozen=True)
class Case:
    """A call whose arguments are all tensors. Whatever else the sample has is in `function`."""

    name: str
    function: Callable
    tensors: tuple[torch.Tensor, ...]
    settings: str  # The other arguments, for a report.
