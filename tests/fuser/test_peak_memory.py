"""An unrolled loop holds a few of its steps' results at a time, as separate operators do."""

import concurrent.futures
import itertools

import pytest
import torch

from harness import Steps, check, recording, sample

pytestmark = pytest.mark.backends("native")

STEPS = {
    "draws": "t = t * 0.9 + torch.randn_like(x)",
    "products": "t = t + x[:, {i}:{i} + 4] @ x[{i}:{i} + 4]",
    "convolutions": "t = t + torch.conv2d(x[None], x[None, None, {i}:{i} + 3, :3], None, 1, 1)[0]",
    "depthwise convolutions": "t = t.view(planes.shape)"
    " + torch.conv2d(planes, x[:16, {i}:{i} + 9].reshape(16, 1, 3, 3), None, 1, 1, 1, 16)",
    "scans": "t = t + (x + {i}).cumsum(0).t()",
    "scatters": "t = t + x.index_add(0, torch.arange(2) + {i}, x[:2])",
    "reduced products": "t = t + (x[:, {i}:{i} + 4] @ x[{i}:{i} + 4]).sum(1, True)",
    "writes": "inputs[{i}].add_(torch.randn_like(x))",
}
STEP_COUNT = 32


def arguments(side):
    return torch.ones(side, side), [torch.ones(side, side) for _ in range(STEP_COUNT)]


def peak_bytes(function, *call):
    """By PyTorch's allocator, on a new thread, which has no workspace yet."""

    def measure():
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            function(*call)
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        changes = [event.nbytes() for event in events if event.name() == "[memory]"]
        return max(itertools.accumulate(changes))

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(measure).result()


@pytest.mark.parametrize("first_sides", [[512, 512], [48, 48, 56]], ids=["static", "symbolic"])
@pytest.mark.parametrize("name", STEPS)
def test_many_steps_hold_a_few_tensors(name, first_sides, backend):
    lines = ["t = x * 0", "planes = x.view(1, 16, x.size(0) // 4, -1)"]
    lines += [*(STEPS[name].format(i=i) for i in range(STEP_COUNT)), "return t"]
    body = "".join(f"    {line}\n" for line in lines)
    function = torch.jit.CompilationUnit(f"def f(x, inputs: List[Tensor]):\n{body}").f
    for side in first_sides:
        function(*arguments(side))
    x, inputs = arguments(512)
    with recording() as activity:
        held = peak_bytes(function, x, inputs) / x.nbytes
    assert activity.kernel_launches > 0
    assert 2 <= held <= 12


@pytest.mark.backends("native", "simulated_gpu", "cuda")
@pytest.mark.parametrize("name", ["scans", "scatters", "reduced products"])
def test_steps_that_are_cut_apart_give_the_same(name, backend):
    steps = [STEPS[name].format(i=i) for i in range(8)]
    source = "\n".join(["x = a", "t = x * 0", *steps, "return t"])
    check(
        source,
        *((sample(side, side).round(),) for side in (12, 13)),
        signed_zeros=False,
        steps=Steps.EITHER,
    )


def test_writes_that_are_cut_apart_give_the_same(backend):
    source = "\n".join([*(f"b[{i}].add_(a.cumsum(0) * {i})" for i in range(10)), "return a"])
    calls = [(sample(n, 3).round(), [sample(n, 3, seed=i) for i in range(10)]) for n in (4, 5)]
    report = check(source, *calls)
    assert [call.plans for call in report.calls] == [1, 2]
