"""What a mask selects has a size that the plan reads, and goes on with."""

import pytest

from harness import ALL_DTYPES, LAYOUTS, check, edge_values, sample, threads
from harness.checking import Anything

pytestmark = [
    pytest.mark.backends("native"),
    pytest.mark.front_ends("torchscript"),
    pytest.mark.usefixtures("backend"),
]


@pytest.mark.backends("native", "interpreter")
@pytest.mark.parametrize(
    "source",
    [
        "a[a > 0] * 2",
        "a[a[:, 0, 0] > -1].sum(0)",
        "a[:, a[0] > 0].relu()",
        "a[a[:, :, 0] > 0].softmax(-1)",
        "a[a > 0].mean()",
        "torch.nonzero(a > 0) + 1",
        "torch.nonzero(a.flatten().relu())",
        "a.masked_select(a[0] > 0).exp()",
        "torch.cat([a[a > 0], a[a < 0]]).abs()",
    ],
)
def test_one_plan_serves_any_count(source):
    calls = [(sample(6, 5, 19, seed=seed),) for seed in range(3)]
    report = check(source, *calls)
    assert [call.plans for call in report.calls] == [1, 0, 0]


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_what_counts_as_zero(dtype):
    check("torch.nonzero(a.repeat([2]))", (edge_values(dtype),), exact=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    check("a[b > 0]", (LAYOUTS[layout](sample(4, 3, 5, 6)), sample(4, 3, seed=1)), exact=True)


def test_a_rare_call_with_fewer_than_two_elements_costs_only_itself():
    one = sample(9).max().item() - 1e-3
    limits = [-1.0, 9.0, -1.0, one, *[-1.0] * 12, 9.0, -1.0]
    calls = [(sample(9), limit) for limit in limits]
    report = check("a[a > b] * 2 + 1", *calls, unfused=["aten::index"], exact=True)
    assert [call.fallback_calls for call in report.calls] == [limit != -1 for limit in limits]
    assert not report.unfused


def test_while_such_calls_are_common_aten_takes_only_the_mask():
    calls = [(sample(9), limit) for limit in (-1.0, *[9.0] * 5, *[-1.0] * 70)]
    report = check("a[a > b] * 2 + 1", *calls, unfused=["aten::index"], exact=True)
    first, paused, last = report.calls[0], report.calls[7], report.calls[-1]
    assert [call.fallback_calls for call in report.calls[:7]] == [0, 1, 1, 1, 0, 0, 0]
    assert 0 < paused.kernel_launches < first.kernel_launches == last.kernel_launches


def test_two_selections_meet_in_a_new_plan():
    source = "mask = a > 0\nreturn a[mask] * b[mask]"
    check(source, (sample(40), sample(40, seed=1)), (sample(50), sample(50, seed=1)), exact=True)


def test_a_mask_of_other_sizes_raises_eagers_error():
    check("a[b > 0] * 2", (sample(9), sample(9)), (sample(9), sample(8)))


def test_threads_keep_the_order():
    with threads(2):
        check("a[a > 0] + 1", (sample(300_000),), exact=True)


def test_a_product_and_a_loop_take_the_selected_rows():
    source = """
        y = a[a[:, 0] > 0] @ b
        while c > 0:
            y, c = y.sin() * 2, c - 1
        return y
        """
    check(source, *((sample(40, 32, seed=seed), sample(32, 24) / 8, 3) for seed in range(2)))


def test_gradients():
    calls = [(sample(9, 4, seed=seed).requires_grad_(),) for seed in range(2)]
    check("(a * 2)[a > 0].exp().mean()", *calls, unfused=Anything())


@pytest.mark.parametrize(
    "source", ["a[:, :0][b] * 2", "a[b][:, 3:] + 1", "(a[:, 0][b] * 2)[None, :2].clone()"]
)
def test_a_result_that_is_empty_or_small_has_the_count_in_its_layout(source):
    check(source, (sample(5, 3), sample(5).abs() >= sample(5).abs().median()))
