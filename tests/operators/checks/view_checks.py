"""What the tests of views, joins and copies share."""

import torch

from harness import LAYOUTS, check, sample
from harness.arguments import make_arguments
from harness.scripting import prepare


def channels_last(tensor):
    """Also for ranks that have no such memory format."""
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 1 else tensor


LAYOUTS_WITH_CHANNELS_LAST = {**LAYOUTS, "channels_last": channels_last}


def laid_out(layout, *shape, dtype=torch.float32, seed=0):
    tensor = sample(*shape, dtype=dtype, seed=seed)
    return LAYOUTS_WITH_CHANNELS_LAST[layout](tensor) if shape else tensor


def in_every_role(expression, *, is_list=False):
    """Source that applies `expression` of `x` to an input and to an intermediate.

    Each result is returned, which shows what it aliases, and is also read by a kernel.
    """
    expression = f"list({expression})" if is_list else expression
    reads = ["{}[0].clone()", "{}[-1].clone()"] if is_list else ["{}.clone()"]
    results = [use.format(name) for name in ("y", "z") for use in ("{}", *reads)]
    return (
        f"x = a\ny = {expression}\nx = a.clone()\nz = {expression}\nreturn x, {', '.join(results)}"
    )


def eager_raises(source, arguments):
    try:
        prepare(source, arguments)[0](*make_arguments(arguments, "cpu"))
    except (RuntimeError, IndexError, ValueError, TypeError):
        return True
    return False


def check_exactly(source, *calls, **options):
    """`check`, to the last bit. Nothing may be refused, except in the calls that eager rejects."""
    __tracebackhide__ = True
    rejected = [call for call in calls if eager_raises(source, call)]
    accepted = [call for call in calls if not any(call is other for other in rejected)]
    options = {"exact": True, **options}
    report = check(source, *accepted, **options) if accepted else None
    if rejected:
        # After the accepted calls, so that the plans made for those must turn these away.
        options |= {"must_fuse": False}
        check(source, *accepted, *rejected, **options)
    return report
