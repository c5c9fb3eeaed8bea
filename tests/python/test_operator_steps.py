"""Operators of other libraries, which a plan calls between its kernels."""

import weakref

import pytest
import torch
from torch import Tensor

import fusewire
from harness import check_compiled, environment, recording, sample

pytestmark = [pytest.mark.backends("native"), pytest.mark.usefixtures("backend")]

seen = []  # What the operators were given, in order.


@pytest.fixture(autouse=True)
def _forget():
    seen.clear()


@torch.library.custom_op("steps::doubled", mutates_args=())
def doubled(x: Tensor) -> Tensor:
    seen.append(x)
    if x.sum() > 1e6:
        raise ValueError("too large")
    return torch.cat([x, x])


@torch.library.custom_op("steps::parts", mutates_args=())
def parts(xs: list[Tensor], mode: str, gains: list[float], shift: Tensor | None) -> list[Tensor]:
    assert (mode, shift) == ("half", None)
    return [x[..., : x.size(-1) // 2] * gain for x, gain in zip(xs, gains, strict=True)]


@torch.library.custom_op("steps::bump", mutates_args=("total",))
def bump(total: Tensor, x: Tensor) -> None:
    total += x.sum()


@torch.library.custom_op("steps::note", mutates_args=())
def note(x: Tensor) -> None:
    seen.append(x.clone())


@torch.library.custom_op("steps::misdescribed", mutates_args=())
def misdescribed(x: Tensor, how: str) -> Tensor:
    seen.append(x)
    return {"strides": x.t().contiguous().t(), "sizes": x[1:] + 1, "dtype": x.double()}[how]


doubled.register_fake(lambda x: torch.cat([x, x]))
parts.register_fake(lambda xs, *_: [x.new_empty(*x.shape[:-1], x.size(-1) // 2) for x in xs])
note.register_fake(lambda x: None)
misdescribed.register_fake(lambda x, how: torch.empty_like(x))


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="fusewire", fullgraph=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_steps_do_not_end_the_plan(dynamic):
    def function(x):
        twice = doubled((x * 2 + 1).t().contiguous())
        left, right = parts([twice.relu(), x[1:]], "half", [2.0, 3.0], None)
        return left.tanh() * 2, right, twice

    report = check_compiled(function, (sample(4, 6),), (sample(8, 10),), dynamic=dynamic)
    first, second = report.calls
    assert (first.plans, first.library_calls, first.refusals) == (1, 2, {})
    assert (second.library_calls, second.fallback_calls, second.refusals) == (2, 0, {})


def test_an_operator_may_keep_its_arguments():
    def function(x):
        return doubled(doubled(x * 2).relu() + 1) * 3

    fused, x = compiled(function), sample(3, 5)
    fused(x)
    fused(-x)
    kept = seen[:]
    seen.clear()
    function(x)
    function(-x)
    torch.testing.assert_close(kept, seen)


def test_what_steps_take_and_give_is_released_as_in_eager():
    alive, references = [], []

    @torch.library.custom_op("steps::census", mutates_args=())
    def census(x: Tensor) -> Tensor:
        alive.append(sum(reference() is not None for reference in references))
        result = x + 1
        references.extend(weakref.ref(each.untyped_storage()) for each in (x, result))
        return result

    census.register_fake(torch.empty_like)
    with recording() as activity:
        compiled(lambda x: census(census(census(x * 2) * 3).relu()) - 1)(sample(50))
    assert (alive, activity.plans) == ([0, 0, 0], 1)


def test_a_failed_check_repeats_no_effect():
    def function(x, before, after):
        return doubled(x[before] * 2).relu()[after] + 1

    fused, x, good, bad = compiled(function), sample(4, 3), torch.arange(2), torch.tensor([0, 9])
    torch.testing.assert_close(fused(x, good, good), function(x, good, good))
    for indices, calls in (((bad, good), 0), ((good, bad), 1)):
        seen.clear()
        with pytest.raises(IndexError):
            fused(x, *indices)
        assert len(seen) == calls


def test_an_exception_comes_once_and_after_earlier_writes():
    def function(x, total):
        bump(total, x * 2 + 1)
        return doubled(x.relu() * total) * 3

    total = torch.zeros(5)
    with pytest.raises(ValueError, match="too large"):
        compiled(function)(torch.full((5,), 1024.0), total)
    assert (len(seen), total.tolist()) == (1, [5 * 2049] * 5)


@pytest.mark.parametrize("sizes", [(), (5,)])
def test_kernels_see_a_write_only_after_it(sizes):
    def function(x, total):
        before = total * 2 + x
        local = torch.zeros_like(total)
        bump(total, x.relu() + 1)
        bump(local, before)
        return before + total + local

    calls = [(sample(5, seed=seed), torch.ones(sizes)) for seed in range(2)]
    assert check_compiled(function, *calls).calls[0].kernel_launches > 0


@torch.library.custom_op("steps::fill", mutates_args=("target",))
def fill(target: Tensor, x: Tensor) -> None:
    target.resize_(x.shape).copy_(x)


WEIGHT = torch.nn.Parameter(sample(4))
inner = torch.compile(lambda x: (x * 3).softmax(0).softmax(1).sum(0) + x, backend="fusewire")


@torch.library.custom_op("steps::nests", mutates_args=())
def nests(x: Tensor) -> Tensor:
    return inner(x)


@torch.library.custom_op("steps::with_extras", mutates_args=())
def with_extras(x: Tensor) -> tuple[Tensor, Tensor]:
    return x + 1, x.new_empty(0)


library = torch.library.Library("steps", "FRAGMENT")
library.define("weighted(Tensor x) -> Tensor")
library.impl("weighted", lambda x: x * WEIGHT, "CPU")
library.impl("weighted", torch.empty_like, "Meta")
nests.register_fake(torch.empty_like)
with_extras.register_fake(lambda x: (torch.empty_like(x), torch.empty_like(x)))


def resizes(x):
    target = torch.empty(1)
    fill(target, x * 2 + 1)
    return target.sum() * 2 + 1


def keeps_a_temporary(x):
    kept = (x * 2).softmax(0)
    return nests(kept + 1).softmax(1) + kept


@pytest.mark.parametrize(
    "function",
    [
        resizes,
        keeps_a_temporary,
        lambda x: with_extras(x * 2 + 1)[0] * 2 + 1,
        lambda x: torch.ops.steps.weighted(x * 2 + 1) * 2 + 1,
    ],
    ids=["resizing", "fused code within", "an unused result", "weights of its own"],
)
def test_what_an_operator_may_do_unforeseen(function):
    class Module(torch.nn.Module):
        def forward(self, x):
            return function(x)

    x = sample(6, 4)
    model = fusewire.load(torch.export.export(Module(), (x,)))
    with recording() as activity:
        for _ in range(2):
            torch.testing.assert_close(model(x), function(x))
    assert activity.kernel_launches > 0


def test_effects_keep_their_order():
    note.register_effect(torch._library.effects.EffectType.ORDERED)

    def function(x):
        note(x * 2)
        note(x.relu() + 1)
        return x.tanh() - 1

    x = sample(5)
    with recording() as activity:
        compiled(function)(x)
    torch.testing.assert_close(seen, [x * 2, x.relu() + 1])
    assert (activity.plans, activity.library_calls, activity.fused_calls) == (1, 2, 1)


def test_a_result_with_other_strides_is_copied_once():
    fused, x = compiled(lambda x: misdescribed(x * 2, "strides") + x), sample(3, 4)
    for library_calls in (1, 0):
        with recording() as activity:
            torch.testing.assert_close(fused(x), x * 3)
        assert activity.library_calls == library_calls
    assert len(seen) == 2


@pytest.mark.parametrize("how", ["sizes", "dtype"])
def test_a_wrong_fake_kernel_is_named(how):
    def function(x):
        return misdescribed(x * 2 + 1, how).relu() + 1

    x = sample(3, 4)
    with pytest.raises(RuntimeError, match="fake kernel, or set FUSEWIRE_DONT_FUSE=misdescribed"):
        compiled(function)(x)
    assert len(seen) == 1
    with environment(FUSEWIRE_DONT_FUSE="misdescribed"):
        torch.testing.assert_close(compiled(function)(x), function(x))
