"""Branches and loops that only look at sizes do not split a group."""

import warnings

import pytest
import torch
import torch.nn.functional as F

from harness import check, fresh, sample

pytestmark = [pytest.mark.backends("native", "cuda"), pytest.mark.usefixtures("backend")]


def launches(report):
    return [call.kernel_launches for call in report.calls]


@pytest.mark.parametrize(
    "source",
    [
        "F.silu(F.group_norm(a + b, 2))",
        "F.instance_norm(a + b).relu()",
        "F.batch_norm(a + b, None, None, training=True).relu()",
        "F.mse_loss(a * 2, b) + F.smooth_l1_loss(a, b)",
        "F.binary_cross_entropy_with_logits(a * 2, b.sigmoid()) * 3",
    ],
)
def test_the_checks_of_torchs_own_functions(source):
    calls = [(sample(2, 4, side, 6), sample(2, 4, side, 6, seed=1)) for side in (5, 7, 9, 11)]
    report = check(source, *calls, min_group_size=None)
    assert launches(report) == [1] * 4
    assert [call.fused_calls for call in report.calls] == [1] * 4
    assert report.calls[-1].plans == 0


def branching(x, flag: bool):
    y = x * 2
    if y.dim() == 1:
        y = y.unsqueeze(0)
    scale = 3 if y.size(1) > 6 and flag else y.size(0)
    return y + scale


def test_each_path_gets_its_plan():
    shapes = [(2, 5), (2, 7), (7,), (3, 9), (4, 2), (5,)]
    calls = [(sample(*shape), flag) for shape in shapes for flag in (True, False)]
    assert set(launches(check(branching, *calls))) == {1}


def over_dimensions(x):
    y = x * 2
    total = 0
    for dim in range(y.dim() - 1, 0, -1):
        total = total * 3 + y.size(dim)
    for dim in range(y.dim() - 3):
        total += dim
    return y + total


def test_loops_over_dimensions():
    shapes = [(4,), (2, 3), (2, 5), (2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 3)]
    assert set(launches(check(over_dimensions, *((sample(*s),) for s in shapes)))) == {1}


def over_rows(x):
    total = 0
    for row in range(x.size(0)):
        total += row
    return x * 2 + total


def test_a_loop_over_a_size_stays_outside():
    report = check(over_rows, *((sample(n, 3),) for n in range(2, 9)), unfused=["aten::size"])
    assert [call.plans for call in report.calls[3:]] == [0] * 4


def picky(x):
    y = x * 2
    if y.size(0) == 3:
        raise ValueError(f"{y.size(0)} rows")
    return y + 1


def test_a_check_raises_its_own_exception_and_the_next_call_works():
    good, bad = (sample(2, 5),), (sample(3, 5),)
    report = check(picky, good, (sample(4, 5),), bad, good, bad)
    assert launches(report)[3] == 1

    fused = fresh(picky)
    fused(*good), fused(*good)
    with pytest.raises(torch.jit.Error, match=r"builtins\.ValueError: 3 rows"):
        fused(*bad)


def loss(x, y):
    return F.mse_loss(x * 2, y) + 1


def test_a_check_warns():
    fused, x = fresh(loss), sample(4, 5)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message="Using a target size")
        fused(x, x), fused(x, x)
    with pytest.warns(UserWarning, match="Using a target size"):
        torch.testing.assert_close(fused(x, x[0]), loss(x, x[0].expand(4, 5)))
