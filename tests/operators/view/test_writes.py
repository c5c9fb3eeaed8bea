"""Writes: through views of what a group makes, and to the group's inputs."""

import random

import pytest
import torch

from harness import ALL_DTYPES, LAYOUTS, check, sample

# Of a [4, 6, 10] tensor named t.
VIEWS = [
    "t[1]",
    "t[:, 2:5]",
    "t[1:3, :, 4:]",
    "t[:, -1, ::3]",
    "t[::2, 1::2]",
    "t.permute(2, 0, 1)",
    "t.transpose(0, 2)[3:7]",
    "t.view(24, 10)[5:17]",
    "t.view(4, 6, 2, 5)[:, :, 1]",
    "t.view(-1)[7:200:9]",
    "t.diagonal(1, 1, 2)",
    "t.unsqueeze(1)[2, :, 3, 4]",
    "t[:, 6:]",
]


@pytest.mark.parametrize("view", VIEWS)
def test_through_a_view_of_an_intermediate(backend, view):
    source = f"t = a * 2\nbefore = t + 1\n{view}.mul_(3).add_(b)\nreturn t, before, t.sum(1)"
    check(source, (sample(4, 6, 10), sample(1, seed=1)))


@pytest.mark.parametrize("view", VIEWS[:-1])
def test_through_a_view_of_an_input(backend, view):
    source = f"t = a\nbefore = t + 1\n{view}.mul_(3).add_(b)\nreturn before, t * 2"
    check(source, (sample(4, 6, 10), sample(1, seed=1)))


@pytest.mark.backends("interpreter", "native", "cuda")
@pytest.mark.parametrize("view", ["t[1:, 2:-1]", "t[:, ::2, 1]", "t.flatten()[3:]"])
def test_sizes_change(backend, view):
    calls = [(sample(*sizes),) for sizes in [(4, 6, 10), (5, 6, 10), (6, 9, 7), (7, 11, 13)]]
    for start in ("t = a * 2", "t = a"):
        report = check(f"{start}\n{view}.neg_()\nreturn t + 1", *calls)
        assert report.calls[-1].plans == 0


@pytest.mark.backends("interpreter", "cuda")
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_copy_fill_and_zero(backend, dtype):
    source = """
        a[0].copy_(b)
        c[:, 1].fill_(1)
        d.zero_()
        fresh = c.clone()
        fresh[2].fill_(b[1])
        return fresh, torch.fill(a, 1)
    """
    a, c, d = (sample(3, 5, dtype=dtype, seed=seed) for seed in range(3))
    check(source, (a, sample(5).abs(), c, d), exact=True)


@pytest.mark.parametrize(
    "source",
    [
        "torch.select_scatter(a, b[0, :4], 1, -2)",
        "torch.slice_scatter(a, b[:4, :2], 1, 1, 5, 2)",
        "torch.slice_scatter(a.t(), b[:2, :4].double(), 0, 4)",
        "torch.diagonal_scatter(a, b[0, :4], 1)",
        "torch.as_strided_scatter(a, b[:2, :3], [2, 3], [9, 2], 1)",
    ],
)
def test_scatters(backend, source):
    check(source, (sample(4, 6), sample(5, 5, seed=1)), exact=True)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "expanded"])
def test_an_input_is_updated_by_one_kernel(backend, layout):
    call = (LAYOUTS[layout](sample(7, 37)), sample(37, seed=1))
    report = check("a.mul_(2).add_(b).relu_()", call)
    assert report.calls[0].kernel_launches == 1


def test_an_optimiser_step_is_one_kernel(backend):
    source = """
        b.mul_(0.9).add_(d, alpha=0.1)
        c.mul_(0.99).addcmul_(d, d, value=0.01)
        return a.addcdiv_(b, c.sqrt() + 1e-8, value=-0.1)
    """
    report = check(source, tuple(sample(300, seed=seed).abs() for seed in range(4)))
    assert report.calls[0].kernel_launches == 1


@pytest.mark.parametrize(
    "source",
    [
        "a.copy_(a.flip(0) * 1)",
        "a.add_(a.t() * 2)",
        "a.div_(a.abs().sum(1, keepdim=True))",
        "a.sub_(a[0] * 1)",
        "old = a.clone()\na.copy_(b)\nb.copy_(old)\nreturn old",
        "a.add_(b)\nb.add_(a)\na.mul_(b)\nreturn a.sum()",
        "first = a.sum(0)\na.add_(1)\nb.add_(first)\nreturn first",
        "a[0].add_(1)\na[1].mul_(a[:, 2] + 0)\nreturn a * 2",
        "a.copy_(a.round() @ b.round())",
    ],
)
def test_reads_stay_on_their_side_of_a_write(backend, source):
    check(source, (sample(40, 40), sample(40, 40, seed=1)), signed_zeros=False)


@pytest.mark.backends("native", "cuda")
def test_overlap_is_checked_on_each_call(backend):
    def parts(first, second):
        def make():
            whole = sample(64).to(backend.device)
            return whole[first : first + 20], whole[second : second + 20]

        return make

    source = "a.add_(1)\nreturn b * 2"
    calls = [parts(0, 20), parts(0, 19), parts(8, 8), parts(20, 0), parts(19, 0)]
    report = check(source, *calls, unfused=["aten::add_"])
    assert [call.fallback_calls for call in report.calls] == [0, 1, 1, 0, 1]


@pytest.mark.backends("native")
def test_a_failed_check_writes_nothing_twice(backend):
    good, bad = torch.tensor([0, 1, 2]), torch.tensor([0, 1, 9])
    check("a.add_(1)\nreturn c[b] + a", (sample(3), good, sample(4)), (sample(3), bad, sample(4)))


@pytest.mark.backends("native")
def test_what_cannot_be_written_raises(backend):
    def made_for_inference():
        with torch.inference_mode():
            return (sample(5),)

    check("a.add_(1).mul_(2)", (sample(5),), made_for_inference)
    check("a.add_(1).mul_(2)", (LAYOUTS["expanded"](sample(4, 3)),))
    check("(a * 2).expand(3, 5).add_(1)", (sample(5),))
    check("a.copy_(b)", (sample(4), sample(5)))
    check("a.fill_(300)", (sample(4, dtype=torch.int8),))


@pytest.mark.backends("interpreter", "native", "cuda")
@pytest.mark.parametrize("seed", range(8))
def test_random_programs(backend, seed):
    chooser = random.Random(seed)
    views = ["{}", "{}.t()", "{}[1:5, 2:6]", "{}[::2, ::2]", "{}[4:, :4].t()", "{}[3]", "{}[:, 5]"]
    alike = [views[:2], views[2:5], views[5:]]
    names = ["a", "b"]
    lines = []
    for step in range(10):
        family = chooser.choice(alike)
        left, right = (chooser.choice(family).format(chooser.choice(names)) for _ in range(2))
        if chooser.random() < 0.3:
            lines.append(f"t{step} = {chooser.choice(names)} + {right}.amax()")
            names.append(f"t{step}")
        else:
            lines.append(f"{left}.{chooser.choice(['add_', 'sub_', 'copy_'])}({right} * 2)")
    source = "\n".join([*lines, f"return {', '.join(names)}"])
    check(source, (sample(8, 8), sample(8, 8, seed=1)), exact=True, unfused=["aten::add_"])


def test_a_wider_integer_operand_in_place(backend):
    """Eager's GPU kernel of `clamp_` narrows its bounds first, and its CPU kernel the result."""
    a = torch.arange(200, 237, dtype=torch.uint8)
    b = torch.arange(240, 277, dtype=torch.int32)
    check("a.add_(1).clamp_(max=b) * 2", (a, b), exact=True, unfused=["aten::clamp_"])


def test_inputs_that_read_one_another_are_written_by_one_kernel(backend):
    """As in an optimiser's step, with a counter and two parameters of one shape."""
    lines = [
        "step = e + 1",
        "p, q, r, s = a + b * step, b - a, c + d * step, d - c",
        "return a.copy_(p), c.copy_(r), b.copy_(q), d.copy_(s), e.copy_(step) * 2",
    ]
    calls = [
        (*(sample(3, size, seed=seed) for seed in range(4)), torch.tensor(2.0)) for size in (16, 37)
    ]
    report = check("\n".join(lines), *calls, exact=True)
    assert all(call.kernel_launches <= 3 for call in report.calls)
