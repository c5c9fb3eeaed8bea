"""Questions about the strides of example tensors. None adds a guard on symbolic sizes."""

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true


def has_contiguous_strides(tensor: torch.Tensor) -> bool:
    """Whether a contiguous copy has the same strides, even in dimensions of size 1.

    Those decide the layouts of later results.
    """
    if not _counts_as_contiguous(tensor) or statically_known_true(tensor.numel() == 0):
        return False
    sizes, strides = (*tensor.shape, 1), (*tensor.stride(), 1)
    return all(
        statically_known_true(strides[dim] == strides[dim + 1] * sizes[dim + 1])
        for dim in range(tensor.dim())
        if statically_known_true(sizes[dim] == 1)
    )


def has_ambiguous_strides(tensor: torch.Tensor) -> bool:
    """As an image of one channel may have, which is both contiguous and channels-last."""
    return _counts_as_contiguous(tensor) and not has_contiguous_strides(tensor)


def repeats_one_element(tensor: torch.Tensor) -> bool:
    """As the gradient of a whole sum does."""
    return all(statically_known_true(stride == 0) for stride in tensor.stride())


def is_only_channels_last(tensor: torch.Tensor) -> bool:
    """Whether it is channels-last, and has no dimension of size 1 to leave that in doubt."""
    if tensor.dim() != 4 or any(statically_known_true(size <= 1) for size in tensor.shape[1:]):
        return False
    _, channels, height, width = tensor.shape
    strides = (height * width * channels, 1, width * channels, channels)
    return all(statically_known_true(a == b) for a, b in zip(tensor.stride(), strides, strict=True))


def _counts_as_contiguous(tensor: torch.Tensor) -> bool:
    has_strides = tensor.layout == torch.strided and not tensor.is_nested
    return has_strides and bool(torch._prims_common.is_contiguous_or_false(tensor))
