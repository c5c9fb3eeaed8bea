"""How near a workload comes to the speed of memory."""

from collections.abc import Iterable

import torch
from torch import Tensor

from benchmark.engines import Contestant
from benchmark.timing import race

# These do much more arithmetic than their few bytes take to move.
COMPUTE_BOUND = frozenset({"nearest_distance", "radial_messages", "pair_scores"})


def bytes_of(values: Iterable[object]) -> int:
    return sum(value.nbytes for value in values if isinstance(value, Tensor))


def copy_rate(elements: int, device: str) -> float:
    """The bytes a second that a copy of so many floats reads and writes."""
    source = torch.randn(elements, device=device)
    target = torch.empty_like(source)
    seconds = race({"copy": Contestant(target.copy_)}, (source,))["copy"]
    return 2 * source.nbytes / seconds
