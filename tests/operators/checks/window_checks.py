"""What the tests of padding, pooling and resampling share."""

import math

import torch
from view_checks import channels_last

from harness import LAYOUTS, check, sample
from harness.arguments import make_arguments
from harness.backends import current
from harness.scripting import prepare

IMAGE_LAYOUTS = {
    "contiguous": torch.Tensor.contiguous,
    "channels_last": channels_last,
    "cropped_channels_last": lambda tensor: channels_last(tensor)[..., 1:],
    "reversed_strides": LAYOUTS["reversed_strides"],
    "every_other": LAYOUTS["every_other"],
    "expanded": LAYOUTS["expanded"],
}


def both_formats(tensor):
    return [tensor, channels_last(tensor)]


def special_images(*shape, dtype=torch.float32):
    """Mostly ties between zeros of both signs and -inf, with a few NaNs and other values."""
    common = [0.0, -0.0, -math.inf] * 8
    values = torch.tensor([*common, -1.0, -1.0, 2.0, math.inf, math.nan], dtype=dtype)
    images = values[sample(*shape, dtype=torch.int64) % len(values)]
    images[0, 0] = -math.inf
    images[0, 1] = -0.0
    images[0, 2] = torch.where(images[0, 2] <= 0, images[0, 2], 0.0)
    return images


def together(*expressions):
    return f"({', '.join(expressions)},)"


def is_rejected(source, arguments):
    try:
        prepare(source, arguments)[0](*make_arguments(arguments, current().device))
    except (RuntimeError, IndexError, ValueError):
        return True
    return False


def check_accepted_or_not(source, *arguments, **options):
    """Must fuse if eager takes the arguments on this device, and else raise as eager does."""
    __tracebackhide__ = True
    check(source, arguments, must_fuse=not is_rejected(source, arguments), **options)


def check_rejected(source, *arguments):
    __tracebackhide__ = True
    assert is_rejected(source, arguments), f"eager takes {source}"
    check(source, arguments, must_fuse=False)
