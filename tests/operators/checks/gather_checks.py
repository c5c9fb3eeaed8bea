"""What the tests of gathers share."""

import torch
from view_checks import check_exactly

from harness import stock

INDEX_DTYPES = (torch.int32, torch.int64)


def positions(size, *shape, dtype=torch.int64, seed=0, negative=False):
    """Repeatable random positions in a dimension of `size`."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-size if negative else 0, size, shape, generator=generator).to(dtype)


def check_gather(source, *calls, **options):
    """Against stock TorchScript, since Python's own indexing takes a 0-dim index as an int."""
    __tracebackhide__ = True
    return check_exactly(source, *calls, reference=stock(source), **options)
