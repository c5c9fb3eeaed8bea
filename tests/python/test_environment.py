"""The environment variables, and NNC's names for them."""

import re

import pytest
import torch

from harness import backends, environment, fresh, recording, sample

NEW_SIZES = iter(range(1009, 2000))  # A kernel that is already known is not compiled, or dumped.


def function(x):
    return torch.sigmoid(x * 2 + 1).abs() * x


def activity_with(subject=function, size=37, **variables):
    """What the second call of a fresh function does. The variables replace the test's own."""
    x = sample(size)
    unset = {"FUSEWIRE_FALLBACK": None} if "PYTORCH_TENSOREXPR_FALLBACK" in variables else {}
    with environment(**unset, **variables):
        fused = fresh(subject)
        fused(x)
        with recording() as activity:
            torch.testing.assert_close(fused(x), subject(x))
    return activity


@pytest.fixture
def dump_with(capfd):
    def run(**variables):
        activity_with(size=next(NEW_SIZES), **variables)
        return capfd.readouterr().err

    return run


@pytest.mark.parametrize("value", ["0", "OFF", " false ", "no"])
@pytest.mark.parametrize("name", ["FUSEWIRE", "PYTORCH_TENSOREXPR"])
def test_off(name, value):
    assert activity_with(**{name: value}).groups == 0
    assert activity_with().fused_calls == 1


@pytest.mark.parametrize(
    ("name", "value", "fuses"),
    [
        ("FUSEWIRE_FALLBACK", "allow", True),
        ("FUSEWIRE_FALLBACK", "Never", True),
        ("FUSEWIRE_FALLBACK", "always", False),
        ("PYTORCH_TENSOREXPR_FALLBACK", "1", True),
        ("PYTORCH_TENSOREXPR_FALLBACK", "0", True),
        ("PYTORCH_TENSOREXPR_FALLBACK", "2", False),
    ],
)
def test_fallback(name, value, fuses):
    activity = activity_with(**{name: value})
    assert (activity.fused_calls, activity.fallback_calls) == ((1, 0) if fuses else (0, 1))


@pytest.mark.parametrize("value", ["sigmoid", "aten::sigmoid", "tanh, sigmoid", "tanh:sigmoid exp"])
@pytest.mark.parametrize("name", ["FUSEWIRE_DONT_FUSE", "PYTORCH_TENSOREXPR_DONT_FUSE"])
def test_dont_fuse(name, value):
    assert activity_with(**{name: value}).kernel_launches == 2


@pytest.mark.parametrize(("size", "groups"), [(None, 1), (5, 1), (6, 0)])
def test_min_group_size(size, groups):
    assert activity_with(FUSEWIRE_MIN_GROUP_SIZE=size).groups == groups


def test_a_lone_operator_fuses_only_on_request():
    def lone(x):
        return -x

    assert activity_with(lone).groups == 0
    assert activity_with(lone, FUSEWIRE_MIN_GROUP_SIZE=1).fused_calls == 1


@pytest.mark.parametrize("value", ["eager", "relaxed"])
def test_numerics(value):
    assert activity_with(FUSEWIRE_NUMERICS=value).fused_calls == 1


@pytest.mark.parametrize(
    ("target", "kind", "mark"),
    [
        ("native", "graph", "aten::sigmoid"),
        ("native", "expr", "exp("),
        ("native", "loops", "vector"),
        ("native", "llvm", "fmul"),
        ("native", "asm", "mulps"),
        ("native", "time", "schedule: "),
        ("simulated_gpu_nvrtc", "cuda", "__global__"),
    ],
)
def test_dump(dump_with, target, kind, mark):
    if not backends.is_available(target):
        pytest.skip(f"needs the {target} back end")
    with backends.use(target):
        text = dump_with(FUSEWIRE_DUMP=kind)
    assert set(re.findall(r"\[fusewire (\w+)]", text)) == {kind}
    assert mark in text


def test_nothing_is_dumped_unasked(dump_with):
    assert dump_with() == ""


def test_a_group_keeps_the_options_it_was_made_with():
    fused = fresh(function)
    fused(sample(37)), fused(sample(37))
    with environment(FUSEWIRE_FALLBACK="always"), recording() as activity:
        fused(sample(38))
    assert activity.fused_calls == 1


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("FUSEWIRE", "0"),
        ("FUSEWIRE_BACKEND", "interpreter"),
        ("FUSEWIRE_DUMP", "loops"),
        ("FUSEWIRE_FALLBACK", "never"),
        ("FUSEWIRE_MIN_GROUP_SIZE", "number|integer"),
        ("FUSEWIRE_NUMERICS", "relaxed"),
        ("FUSEWIRE_RANDOM_TRANSFORM_SEED", "number|integer"),
        ("PYTORCH_TENSOREXPR_FALLBACK", "2"),
    ],
)
def test_nonsense_gives_one_warning_and_the_default(name, choices):
    with pytest.warns(UserWarning, match=f"{name}\\b.*({choices})") as caught:
        activity = activity_with(**{name: "plenty"})
    assert len([warning for warning in caught if name in str(warning.message)]) == 1
    assert activity.groups == 1
