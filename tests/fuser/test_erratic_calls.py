"""Calls that keep needing new plans soon stop compiling."""

import random

import pytest
import torch

from harness import LAYOUTS, recording, sample
from harness.scripting import prepare

pytestmark = pytest.mark.backends("interpreter")


def activities_of(source, make_call, count):
    chance = random.Random(0)
    calls = [make_call(chance) for _ in range(count)]
    eager, fused = prepare(source, calls[0])
    activities = []
    for call in calls:
        with recording() as activity:
            torch.testing.assert_close(fused(*call), eager(*call))
        activities.append(activity)
    return activities


def plans_of(activities):
    return sum(activity.plans for activity in activities)


def ragged(chance, count):
    return [sample(chance.randint(0, 6), 4) for _ in range(count)]


@pytest.mark.parametrize(
    "source",
    [
        "torch.cat(a).relu() * 2",
        "torch.cat(a).relu() * torch.cat(b).sum() + torch.vstack(c).sum()",
        "torch.cat(torch.ops.aten._foreach_neg(a)).relu() * 2",
    ],
)
def test_aten_joins_ragged_lists_and_the_rest_is_fused(source, backend):
    calls = activities_of(source, lambda chance: [ragged(chance, 32) for _ in range(3)], 30)
    assert plans_of(calls[7:]) == 0
    assert all(call.kernel_launches > 0 for call in calls[1:])


def test_long_lists_of_changing_lengths(backend):
    source = "torch.stack(a).sum(0) * 2"
    calls = activities_of(source, lambda chance: ([sample(5)] * chance.randint(20, 60),), 30)
    assert plans_of(calls[7:]) == 0
    assert calls[-1].kernel_launches == 1


def test_long_lists_of_changing_dtypes(backend):
    def make_call(chance):
        return ([sample(5, dtype=chance.choice([torch.int32, torch.int64])) for _ in range(16)],)

    assert plans_of(activities_of("torch.stack(a).sum(0) * 2", make_call, 30)[7:]) == 0


def test_many_ragged_arguments(backend):
    source = " + ".join(f"{name}.sum(0)" for name in "abcdefghijklmnop")
    calls = activities_of(source, lambda chance: ragged(chance, 16), 300)
    assert plans_of(calls[:7]) <= 6
    assert plans_of(calls[7:]) == 1


def test_ragged_sizes_that_are_passed_in(backend):
    source = ", ".join(f"a[: b[{n}]].sum(0)" for n in range(16))
    calls = activities_of(
        source, lambda chance: (sample(6, 4), [chance.randint(0, 6) for _ in range(16)]), 60
    )
    assert plans_of(calls[7:]) == 0


def test_many_changing_layouts_get_one_plan_for_all(backend):
    def make_call(chance):
        layouts = [LAYOUTS[name] for name in ("contiguous", "every_other", "padded_rows")]
        return [chance.choice(layouts)(sample(3, 5)) for _ in range(16)]

    calls = activities_of(" + ".join("abcdefghijklmnop"), make_call, 30)
    assert plans_of(calls[7:]) == 0
    assert all(call.fused_calls == 1 for call in calls[1:])


def test_a_call_that_comes_to_stay_gets_its_plan(backend):
    source = " + ".join(f"{name}.sum(0)" for name in "abcdefghijklmnop")
    turns = iter(range(80))

    def make_call(chance):
        return ragged(chance if next(turns) < 10 else random.Random(1), 16)

    calls = activities_of(source, make_call, 80)
    assert (calls[10].fused_calls, calls[-1].fused_calls) == (0, 1)
