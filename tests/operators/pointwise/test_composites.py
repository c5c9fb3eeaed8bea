"""Operators that eager makes of views, joins and arithmetic, which shows in their strides."""

import pytest
import torch
from pointwise_checks import check_together
from view_checks import LAYOUTS_WITH_CHANNELS_LAST, laid_out

from harness import ALL_DTYPES, check, sample

pytestmark = [pytest.mark.backends("interpreter", "cuda"), pytest.mark.usefixtures("backend")]

VIEWS = (
    *(f"torch.atleast_{rank}d(a)" for rank in (1, 2, 3)),
    "torch.ops.aten.atleast_3d([a, a + a])[1]",
    "a.reshape(1, -1).H",
    "torch.real(a)",
    "a.conj().resolve_conj().resolve_neg()",
    *(f"torch.{kind}split(a, {parts})[1]" for kind in "vhd" for parts in (3, [1, 2])),
    "a.tensor_split(torch.scalar_tensor(a.dim() + 1, dtype=torch.long))[1]",
    "a.narrow(0, torch.scalar_tensor(-a.dim(), dtype=torch.long), 1)",
)
COPIES = (
    *(f"torch.rot90(a, {turns}, [-1, 0])" for turns in (-1, 0, 1, 2)),
    "a.fliplr()",
    "a.flipud()",
    "torch.dstack([a, a])",
    "torch.column_stack([a, a])",
    *(f"torch.{name}(a, {offset})" for name in ("diag", "diagflat") for offset in (0, 2, -1)),
    "torch.diag_embed(a)",
    "torch.diag_embed(a, -2, -1, 0)",
    "torch.diag_embed(a, 1, 1, 1)",
)
ARITHMETIC = (
    *(f"torch.diff(a, {order}, 0)" for order in (0, 1, 2, 5)),
    "torch.diff(a, 2, -1, a, a)",
    "torch.diff(a, 1, 0, None, a.flatten())",
    "torch.outer(a, a.flip(0))",
    "torch.linalg.cross(a, a.flip(0), dim=0)",
    "torch.cross(a, a[:1], -1)",
)
SUMS = ("a.trace()", "torch.linalg.vecdot(a, a.flip(0))", "torch.linalg.vecdot(a, a[:1], dim=0)")

SHAPES = [(), (3,), (1,), (3, 6), (3, 1), (3, 3, 3), (3, 6, 3, 3)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS_WITH_CHANNELS_LAST)
def test_layouts(layout, shape):
    call = (laid_out(layout, *shape),)
    for view in VIEWS:
        check(f"y = {view}\nreturn y, y.clone()", call, exact=True)
    check_together(COPIES, call, exact=True)
    check_together(ARITHMETIC + SUMS, call)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (3, 0, 3)], ids=str)
def test_empty_tensors(shape):
    unfused = ["aten::diff"]  # Along the empty dimension.
    check_together(COPIES + ARITHMETIC + SUMS, (sample(*shape),), unfused=unfused)


@pytest.mark.backends("interpreter", "native", "cuda")
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_dtypes(dtype):
    unfused = ["aten::trace"] if dtype in (torch.float16, torch.bfloat16) else []
    for shape in [(3,), (3, 3)]:
        check_together(COPIES + ARITHMETIC + SUMS, (sample(*shape, dtype=dtype),), unfused=unfused)


@pytest.mark.backends("interpreter", "native", "cuda")
def test_sizes_change():
    check_together(COPIES + ARITHMETIC + SUMS, *[(sample(3, n),) for n in (4, 5, 9, 2, 1)])


def test_bounds_of_a_range_in_tensors():
    source = "torch.linspace(torch.scalar_tensor(a), torch.scalar_tensor(b, dtype=torch.long), 5)"
    check(source, (0.5, 3), (-2.25, 7))
