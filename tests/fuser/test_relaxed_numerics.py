"""FUSEWIRE_NUMERICS=relaxed."""

import torch

from harness import environment, recording, sample
from harness.scripting import prepare


def relaxed_and_eager(source, x):
    eager, fused = prepare(source, (x,))
    with environment(FUSEWIRE_NUMERICS="relaxed"):
        fused(x)
        with recording() as activity:
            result = fused(x)
    assert activity.fused_calls == 1
    return result, eager(x)


def test_half_precision_intermediates_are_not_rounded():
    x = torch.full((3, 37), 300.0, dtype=torch.float16)
    relaxed, eager = relaxed_and_eager("(a * a / a).mean(1)", x)
    assert eager.isinf().all()
    assert relaxed.eq(300).all()


def test_each_extreme_is_still_found():
    """The last search fills its kernel, so another kernel finds the extreme that it looks for."""
    lines = [f"y{k} = a * {k + 1.3}" for k in range(8)]
    positions = " + ".join(f"y{k}.argmax(1)" for k in range(8))
    source = "\n".join([*lines, f"return {positions} + (a > 0).sum(1), y0, y1"])
    relaxed, eager = relaxed_and_eager(source, sample(50, 37, dtype=torch.float16))
    assert torch.equal(relaxed[0], eager[0])
