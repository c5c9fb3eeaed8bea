"""The operators of the `prims` namespace."""

import pytest
from gradient_checks import check_raises
from pointwise_checks import check_together
from reduction_checks import sweep

from harness import LAYOUTS, sample


def prims(*calls):
    return tuple(f"torch.ops.prims.{call}" for call in calls)


def iota(length, start, step, dtype):
    options = f"dtype={dtype}, device=a.device, requires_grad=False"
    return f"iota({length}, start={start}, step={step}, {options})"


SOURCES = prims(
    "convert_element_type(a, torch.float16)",
    "convert_element_type(a, a.dtype)",
    "broadcast_in_dim(a, [2, 3, 5, 4, 2], [1, 2, 3])",
    "rev(a, [0, 2])",
    iota("a.size(0)", 2, 3, "torch.int64"),
    iota(4, 0, -1, "torch.int32"),
)


@sweep
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(backend, layout):
    check_together(SOURCES, (LAYOUTS[layout](sample(3, 1, 4)),), exact=True)


@pytest.mark.backends("interpreter")
@pytest.mark.parametrize(
    "source",
    prims(
        "broadcast_in_dim(a, [4, 3], [1, 0])",
        "broadcast_in_dim(a, [3, 5], [0, 1])",
        "rev(a, [-1])",
        iota(3, 0, 0, "torch.int64"),
        iota(3, 0, 1, "torch.float32"),
    ),
)
@pytest.mark.front_ends("torchscript")
def test_bad_arguments_raise(backend, source):
    check_raises(f"{source} + 1", sample(3, 4))
