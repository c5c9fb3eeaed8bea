"""The ways in which each case is run."""

import dataclasses
from collections.abc import Callable

from harness import LAYOUTS


def _as_given(tensor):
    return tensor


def _with_gaps(tensor):
    return LAYOUTS["every_other"](tensor) if tensor.is_contiguous() else tensor


def _channels_last(tensor):
    """At any rank. A matrix becomes column-major."""
    if tensor.dim() < 2 or not tensor.is_contiguous():
        return tensor
    channels = 1 if tensor.dim() > 2 else 0
    return tensor.movedim(channels, -1).contiguous().movedim(-1, channels)


@dataclasses.dataclass(frozen=True)
class Variant:
    name: str
    layout: Callable
    # Sizes are symbols from the first plan on, and samples with the same graph share its plans.
    is_symbolic: bool
    is_traced: bool  # Or else transcribed. See `graphs.py`.
    # Under autocast and deterministic algorithms, and compared with stock TorchScript there.
    has_modes: bool = False


# The figures are counted on this one.
PLAIN = Variant("as given, static, traced", _as_given, is_symbolic=False, is_traced=True)

VARIANTS = (
    PLAIN,
    Variant("as given, symbolic, transcribed", _as_given, is_symbolic=True, is_traced=False),
    Variant("gaps, static, transcribed", _with_gaps, is_symbolic=False, is_traced=False),
    Variant("gaps, symbolic, traced", _with_gaps, is_symbolic=True, is_traced=True),
    Variant("channels last, symbolic, traced", _channels_last, is_symbolic=True, is_traced=True),
    Variant("modes", _as_given, is_symbolic=False, is_traced=False, has_modes=True),
)
