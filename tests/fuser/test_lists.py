"""Lists are built, changed and indexed inside groups, and keep their identity."""

import pytest
import torch
from torch import Tensor

from harness import check, fresh, recording, sample, stock

pytestmark = [pytest.mark.backends("native", "cuda"), pytest.mark.usefixtures("backend")]


def densely_connected(x):
    features = [x * 2]
    features.append(torch.cat(features).relu())
    features.append(torch.cat(features) + 1)
    return torch.cat(features)


def test_a_list_grows_within_one_plan():
    report = check(densely_connected, (sample(2, 5),), exact=True, min_group_size=None)
    assert (report.calls[0].groups, report.calls[0].plans) == (1, 1)


@pytest.mark.parametrize(
    "edit",
    [
        "sizes[-1] = 1; sizes.append(-1)",
        "sizes.insert(1, 1)",
        "sizes.insert(-9, 1); sizes.insert(9, 1)",
        "sizes += [1, 1]",
        "sizes.extend([1 for _ in range(a.dim())])",
        "sizes[5] = 1",
    ],
)
def test_editing_a_list_of_sizes(edit):
    statements = ["y = a * 2", "sizes = list(y.size())", *edit.split("; ")]
    source = "\n".join([*statements, "return y.view(sizes) + 1, sizes"])
    check(source, (sample(2, 6),), (sample(3, 2, 4),), exact=True)


def two_names(x, flag: bool):
    first, other = [x * 2], [x * 3]
    second = first if flag else other
    second.append(x + 1)
    before = torch.cat(first)
    positive = before.repeat_interleave((before > 0).long())
    second.append(positive * 2)
    return torch.cat(first) + 1, torch.cat(second)


def test_two_names_for_one_list_survive_a_refusal():
    check(
        two_names,
        (sample(9), True),
        (sample(9), False),
        unfused=["aten::repeat_interleave"],
        exact=True,
    )


def recurrence(steps):
    hidden = steps[:1]
    outputs: list[Tensor] = []
    for x in steps.split(1):
        hidden = (hidden * 0.5 + x).abs()
        outputs.append(hidden)
    return outputs


def test_an_unrolled_loop_body_is_one_group_with_one_plan():
    # On a GPU, rows that differ in alignment would need a second plan.
    calls = [(sample(steps, 8),) for steps in (17, 33, 8, 43)]
    outside = ["aten::slice", "aten::split", "aten::len"]
    report = check(recurrence, *calls, unfused=outside, exact=True, min_group_size=None)
    assert [call.fused_calls for call in report.calls] == [2 + 1, 4 + 1, 1, 5 + 3]
    assert [call.plans for call in report.calls[1:]] == [0, 0, 0]


def looks_back(steps: list[Tensor]):
    outputs = [steps[0]]
    for index in range(len(steps) - 1, 0, -1):
        outputs.append(outputs[-1] * 0.5 + steps[index] + outputs[0] * len(outputs))
    return outputs


def test_reading_a_list_while_it_grows():
    calls = [([sample(5, seed=n) for n in range(count)],) for count in (18, 30, 41)]
    report = check(looks_back, *calls, unfused=["aten::len", "aten::__getitem__"])
    assert [call.plans for call in report.calls[1:]] == [0, 0]


def test_an_index_is_checked_on_every_call():
    items = [sample(5, seed=n) for n in range(3)]
    calls = [(items, index) for index in (3, 0, 2, -3, -4, 1)]
    report = check("b * 2 + a[b] * 2 + 1", *calls, exact=True)
    assert [call.kernel_launches for call in report.calls] == [0, 1, 1, 1, 0, 1]


def test_an_item_that_is_taken_twice_can_be_written():
    report = check("a[1].add_(b * 2)\nreturn a[1] * 3", ([sample(5), sample(5)], sample(5, seed=1)))
    assert (report.calls[0].fused_calls, report.calls[0].fallback_calls) == (1, 0)


def may_be_one_list(x, same: bool):
    first = [x]
    second = first if same else [x]
    for _ in range(x.size(0)):
        first.append(second[-1] * 2 + len(second))
        second.append(first[-1] + 1)
    return first, second


def test_two_lists_that_are_one():
    calls = [(sample(9), same) for same in (False, True, False)]
    check(may_be_one_list, *calls, unfused=["aten::size", "prim::Loop"])


def test_a_refused_loop_leaves_no_items_behind():
    source = """
        sizes = [1]
        z = a * 2
        for dim in range(z.dim()):
            sizes.append(dim)
            if dim == 1:
                sizes.reverse()
        return z + 1, sizes
    """
    check(source, (sample(5),), (sample(2, 3, 4),), unfused=["prim::Loop"])


def test_lengths_that_keep_changing_stop_taking_plans(backend):
    def function(items: list[Tensor]):
        return torch.stack(items).sum(0) * 2 + 1

    fused = fresh(function)
    for count in range(1, 30):
        items = [sample(5, seed=n).to(backend.device) for n in range(count)]
        with recording() as activity:
            torch.testing.assert_close(fused(items), function(items))
    assert (activity.plans, activity.kernel_launches) == (0, 1)


@pytest.mark.parametrize("items", [[0, 3, -5], [0.0, 0.1, 1e17, -1e17], [True, False], [True]])
def test_functions_of_a_list_of_numbers(items):
    source = "copy = b.copy()\ncopy.append(b[0])\nreturn a * 2, sum(b), all(b), any(b), copy, b"
    # From 3.12 on, Python's own sum makes up for rounding.
    check(source, (sample(5), items), (sample(5), items[:1]), reference=stock(source))


def test_a_loop_over_the_sizes_of_a_list_of_tensors(backend):
    source = """
        rows = 0
        for x in a:
            rows += x.size(0)
        return (b * rows).tanh()
    """
    calls = [([sample(2 + count, 3)] * count, sample(5) / 100) for count in range(1, 24)]
    report = check(source, *calls, unfused=["prim::Loop"])
    assert not any(call.refusals for call in report.calls[:10])
    assert all(call.kernel_launches == 1 for call in report.calls)
    assert report.calls[-1].plans == 0
