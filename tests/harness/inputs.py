"""Tensors to test with."""

import math

import torch

INTEGER_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
ALL_DTYPES = (torch.bool, *INTEGER_DTYPES, *FLOAT_DTYPES)


def sample(*shape, dtype=torch.float32, seed=0):
    """Repeatable random values: normal floats, or integers in [-100, 100] wrapped to the dtype."""
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point:
        return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)
    if dtype == torch.bool:
        return torch.rand(shape, generator=generator) < 0.5
    return torch.randint(-100, 101, shape, generator=generator).to(dtype)


def edge_values(dtype):
    """A vector of the values at which operators tend to go wrong."""
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        subnormal = limits.smallest_normal / 4
        sizes = [0.0, subnormal, limits.eps, 0.5, 1.0, 1.5, 2.5, 7.0, 100.0, limits.max, math.inf]
        return torch.tensor([math.nan, *sizes, *(-size for size in sizes)], dtype=dtype)
    limits = torch.iinfo(dtype)
    values = [0, 1, -1, 2, -2, 7, -7, limits.min, limits.min + 1, limits.max - 1, limits.max]
    return torch.tensor(values).to(dtype)


def _reversed_strides(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def _unaligned(tensor):
    return tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def _every_other(tensor):
    return tensor.new_zeros((*tensor.shape, 2))[..., 0].copy_(tensor)


def _padded_rows(tensor):
    return tensor.new_zeros((*tensor.shape[:-1], tensor.size(-1) + 3))[..., :-3].copy_(tensor)


# Each lays out a tensor of at least one dimension in another way. Only `expanded` changes values.
LAYOUTS = {
    "contiguous": torch.Tensor.contiguous,
    "reversed_strides": _reversed_strides,
    "unaligned": _unaligned,
    "every_other": _every_other,
    "padded_rows": _padded_rows,
    "expanded": lambda tensor: tensor[:1].expand(tensor.shape),
}


def whole_numbers(*shape, dtype=torch.float32, seed=0):
    """From -2 to 2, so short sums of products are exact in any order and in any float dtype."""
    generator = torch.Generator().manual_seed(seed + len(shape) + sum(shape))
    return torch.randint(-2, 3, shape, generator=generator).to(dtype)


def whole_operands(*shapes, dtype=torch.float32):
    """`whole_numbers` of each shape, with different seeds."""
    return tuple(whole_numbers(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes))
