"""A write to a part of a large tensor costs that part, through either front end."""

import pytest
import torch

import fusewire
from harness import check, check_compiled, environment, recording, sample
from harness.memory import resident_share, untouched_tensor
from harness.scripting import prepare

pytestmark = pytest.mark.backends("native", "cuda")

CACHE = (3, 2, 600, 16)

# `a` is the cache, `b` holds positions, and `c` is a head's new rows.
WRITES = [
    "a.index_copy_(2, b, (c * 2).expand(3, 2, -1, -1))",
    "a[:, :, b] = c * 2",
    "a[1][:, b] = c * 2",
    "a[1, 0, b] = c * 2\na[1, 1, b] = c * 3",
    "a[:, :, 5:7] = c * 2",
    "a[1, 0, 5:7] = c * 2\na[1, 1, 5:7] = c * 3",
    "a[1, :, 5:7] += c * 2",
    "a[1, 1, 5:7] = a[1, 1, 3:5] + c",
    "a.transpose(1, 2)[1, 5] = c * 2",
    "a.view(-1, 16)[b] = c * 2",
    "a.scatter_(2, b.view(1, 1, 2, 1).expand(1, 1, 2, 16), c[None, None] * 2)",
    "a.index_fill_(2, b, 3)",
    "a.index_add_(2, b, (c * 2).expand(3, 2, -1, -1))",
    "a.index_put_([b - b, b - b, b], c * 2, accumulate=True)",
]
READS = "\nreturn a[1, :, :8].sum(1) + 1, c.sin()"


def operands(positions=(5, 6)):
    return lambda: (sample(*CACHE), torch.tensor(positions), sample(2, 16, seed=1))


@pytest.mark.parametrize("write", WRITES)
def test_results_are_eagers(write, backend):
    report = check_compiled(write + READS, operands(), operands((7, 2)))
    assert report.errors == [None, None]


@pytest.mark.backends("native")
@pytest.mark.parametrize("route", ["script", "compile"])
@pytest.mark.parametrize("write", WRITES)
def test_the_rest_is_never_touched(write, route, backend):
    cache, memory = untouched_tensor((3, 2, 1 << 13, 16))
    function, scripted = prepare(write + READS, operands()())
    torch.compiler.reset()
    run = scripted if route == "script" else torch.compile(function, backend="fusewire")
    with torch.no_grad(), recording() as activity:
        for _ in range(3):
            run(cache, *operands()()[1:])
    assert activity.kernel_launches > 0
    assert resident_share(memory) < 0.2


@pytest.mark.backends("native")
def test_a_training_step_writes_in_place_too(backend):
    def step(cache, rows):
        cache[1, 0, 5:7] = rows.detach()
        return cache[1, 0, :8].sum(0) * rows

    def saves_the_cache(cache, rows):
        return step(cache, rows) * cache[1, 0, 5:7]

    rows = sample(2, 16).requires_grad_()
    for function in step, saves_the_cache:
        assert check_compiled(function, lambda: (sample(*CACHE), rows)).errors == [None]
    cache, memory = untouched_tensor((3, 2, 1 << 13, 16))
    torch.compile(step, backend="fusewire")(cache, rows).sum().backward()
    assert resident_share(memory) < 0.2


@pytest.mark.parametrize(
    "source",
    [
        # The old version is read later, or the new one outlives the call.
        "y = a.index_fill(2, b, 30)\nz = y.amax(2) - a.amax(2)\na.copy_(y)\nreturn z",
        "y = a.index_fill(2, b, 3)\na.copy_(y)\nreturn y, c * 2",
        "y = a.index_fill(2, b, 3)\nreturn y.amax(2) * 2",
        "old = a[1, 0, 5]\ny = old * 2\na[1, 0, 5] = c[0]\nreturn y + old",
        "x = a * 2\ny = x.select_scatter(x[0] + 1, 0, 1)\nreturn x.sum(0) - y.sum(0)",
        "x = a * 2\nreturn x.select_scatter(x[0], 0, 1) + 1",
        "x = a * 2\nreturn x[1], x.index_fill(2, b, 3)",
        "x = a[:1].sin().expand(3, -1, -1, -1)\nreturn x.index_fill(2, b, 3)",
        "a[:, :, b] = c\na.mul_(2)\na[0, 0, 1] = 4\nreturn a.amax(2)",
    ],
)
def test_a_version_that_is_still_needed_is_kept(source, backend):
    assert check_compiled(source, operands()).errors == [None]


def test_a_cache_that_is_part_of_a_larger_tensor(backend):
    def call():
        cache, *others = operands()()
        return torch.stack([cache, cache])[1], *others

    def transposed():
        cache, *others = operands()()
        return cache.transpose(1, 2).contiguous().transpose(1, 2), *others

    for write in WRITES[:5]:
        check_compiled(write + READS, call, transposed)


TWO_CACHES = """
a.index_copy_(0, c, d * 2)
y = (a[:8] * d[:1]).sum(0)
b.index_copy_(0, e, d + y)
return b[:8].sum(0) + y
"""


def two_caches(first, second):
    caches = sample(2000, 16), sample(2000, 16, seed=1)
    return *caches, torch.tensor(first), sample(2, 16, seed=2), torch.tensor(second)


def test_the_plan_goes_on_after_a_scatter(backend):
    report = check(TWO_CACHES, lambda: two_caches([1, 2], [3, 4]))
    assert report.calls[0].plans == 1


@pytest.mark.backends("native")
@pytest.mark.parametrize("positions", [([1, 2000], [3, 4]), ([1, 2], [-1, 4]), ([1, 2], [3, 2000])])
def test_a_failed_check_leaves_what_eager_leaves(positions, backend):
    check(TWO_CACHES, lambda: two_caches([5, 6], [7, 8]), lambda: two_caches(*positions))


def test_layers_of_one_cache_stay_fused(backend):
    layer = """
a[{0}, 0, 5:7] = c * 2
a[{0}, 1, 5:7] = c * 3
c = (a[{0}, 0, :2] * a[{0}, 1, 4:6]).sin()
"""
    source = "".join(map(layer.format, range(3))) + "return c"
    call = operands()
    check(source, call)
    cache, *others = call()
    with torch.no_grad():
        explanation = fusewire.explain(prepare(source, call())[1], cache, *others)
    assert "overlaps" not in explanation.details()


def discounted(x):
    out = x.clone()
    for step in range(1, 12):
        out[step] += out[step - 1] * 0.5
    return out


def running_means(x):
    out = x.clone()
    for step in range(1, 12):
        out[:, step] = out[:, :step].mean(1) + x[:, step]
    return out


def moved_rows(x):
    out = x.sin()
    for step in range(1, 12):
        rows = torch.full([1], step, device=x.device)
        out[rows] = out[rows - 1] * 0.5
    return out


@pytest.mark.parametrize("function", [discounted, running_means, moved_rows])
def test_recurrences_are_eagers(function, backend):
    check(function, (sample(40, 37, 19),), (sample(41, 38, 19),))
    check_compiled(function, (sample(40, 37, 19),))


@pytest.mark.backends("native")
@pytest.mark.parametrize("function", [discounted, running_means, moved_rows])
def test_a_recurrence_passes_over_the_whole_tensor_once(function, backend, capfd):
    torch.compiler.reset()
    x = sample(101, 103, 8)
    with environment(FUSEWIRE_DUMP="steps"), torch.no_grad():
        torch.compile(function, backend="fusewire")(x)
    kernels = capfd.readouterr().err.split("\nkernel ")[1:]
    assert len(kernels) > 11
    # Only a pass over all of it is worth threads.
    assert sum("parallel" in kernel for kernel in kernels) == 1
