"""A value that is read from a tensor becomes a symbol of the plan, which goes on after it."""

import pytest
import torch

from harness import ALL_DTYPES, backends, check, sample, stock, whole_numbers
from harness.checking import Anything

pytestmark = [pytest.mark.backends("native", "cuda"), pytest.mark.usefixtures("backend")]


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_each_conversion_of_each_dtype(dtype):
    calls = [(whole_numbers(5, dtype=dtype, seed=seed),) for seed in range(3)]
    source = "y = a.flip(0)\nreturn float(y[1:2]), int(y[2]), bool(y.amin())"
    report = check(source, *calls, exact=True)
    assert [call.plans for call in report.calls] == [1, 0, 0]


@pytest.mark.backends("native", "interpreter", "simulated_gpu", "cuda")
def test_a_later_kernel_takes_the_value():
    calls = [(sample(37, seed=seed),) for seed in range(3)]
    report = check("y = a.exp()\nreturn y * (1 / y.max().item()) + a", *calls)
    assert [(call.plans, call.kernel_launches) for call in report.calls] == [(1, 2), (0, 2), (0, 2)]


@pytest.mark.parametrize(
    "use",
    [
        "a * 2 if bool(a.sum() > 0) else a.sin()",
        "a[: int((a > 0).sum())] * 2",
        "a * torch.ones([int((a > 0).sum()), 1], device=a.device)",
    ],
)
def test_a_new_plan_starts_where_the_value_chooses_a_way_or_a_size(use):
    report = check(use, (sample(9).abs(),), (-sample(9).abs(),), (sample(9),))
    assert all(call.fallback_calls == 0 for call in report.calls)


def guarded(x):
    y = x * 2
    assert bool((y > 0).all()), "not positive"
    return y.log()


def test_the_plan_goes_on_after_an_assertion():
    good = sample(9).abs() + 1
    report = check(guarded, (good,), (-good,), (good + 1,), reference=stock(guarded))
    assert report.calls[0].plans == 1
    assert report.calls[-1].plans == 0


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 1e30])
def test_a_float_that_no_int_holds_raises_eagers_error(value):
    source = "return a + int((a * 2).amax())"
    check(source, (sample(3),), (torch.full((3,), value),), (sample(3),))


def test_several_elements_raise_eagers_error():
    check("return a * float(a + 1)", (sample(1),), (sample(2),))


def test_a_write_to_an_input_follows_the_read():
    check("peak = float(a.abs().max())\nreturn a.div_(peak)", (sample(9),), (sample(11),))


def test_a_scatter_before_a_failed_assumption_happens_once():
    source = """
        y = a.index_add(0, b, a.new_ones([2]))
        assert bool(y.sum() < 20)
        a.copy_(y)
        """
    calls = [(torch.full([9], value), torch.tensor([1, 1])) for value in (1.0, 3.0, 1.0)]
    check(f"{source}return a * 2", *calls)


def test_a_scatter_leaves_its_source_alone_until_the_program_writes_it():
    source = "y = a.index_copy(0, b, c)\nz = y[d] * 2\na.copy_(y)\nreturn z"
    row = torch.tensor([1])
    good, bad = ((sample(4, 3), row, sample(1, 3, seed=1), row + more) for more in (0, 9))
    check(source, good, *([] if backends.current().name == "cuda" else [bad]))


@pytest.mark.parametrize(
    "source",
    [
        "y = a.index_copy(0, b, c)\nif bool(y.max() > 100):\n    c = c + a.sum()\na.copy_(y)",
        "old = a.sum()\na[b] = c\nif bool(a.max() > 100):\n    c = c + old",
    ],
    ids=["before the write", "after it"],
)
def test_a_branch_that_was_not_foreseen_reads_what_a_scatter_replaced(source):
    calls = [(sample(4, 3), torch.tensor([1]), sample(1, 3, seed=1) + more) for more in (0, 1000)]
    check(f"{source}\nreturn c * 2", *calls, unfused=Anything())


def test_arithmetic_on_a_value_wraps():
    calls = [(sample(5), torch.tensor(value)) for value in (7, 2**62, 8)]
    check("return a * 2 + int(b * 3 + 1) % 3", *calls)
