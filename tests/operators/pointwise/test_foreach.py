"""The `_foreach_` operators, which optimisers are made of."""

import pytest
import torch
from gradient_checks import check_raises
from pointwise_checks import check_together
from reduction_checks import sweep
from torch.autograd.graph import increment_version

from harness import LAYOUTS, check, sample
from harness.outcome import tensors_in
from harness.scripting import prepare

SIZES = [(3, 37), (5,), (1,)]

# The lists are a, b and c, and d is a 0-dim tensor.
UNARY = "neg abs sqrt rsqrt reciprocal sign exp log sigmoid floor zero"
BINARY = "add sub mul div maximum minimum clamp_min clamp_max pow"
WITH_IN_PLACE_FORM = [
    *(f"{name}(a)" for name in UNARY.split()),
    *(f"{name}(a, {operand})" for name in BINARY.split() for operand in ("b", "2")),
    *(f"{name}(a, d)" for name in ("mul", "div")),
    *(f"add(a, {operand}, alpha=-0.5)" for operand in "bd"),
    *(f"lerp(a, b, {weight})" for weight in ("c", "0.1")),
    *(f"{name}(a, b, c, 0.3)" for name in ("addcmul", "addcdiv")),
    "copy(a, b)",
]
OTHERS = ["pow(2, a)", "norm(a)", "norm(a, 1, torch.float64)", "max(a)"]

ADAM = """
    torch._foreach_lerp_(c, b, 0.1)
    torch._foreach_mul_(d, 0.999)
    torch._foreach_addcmul_(d, b, b, 0.001)
    roots = torch._foreach_sqrt(d)
    torch._foreach_add_(roots, 1e-8)
    torch._foreach_addcdiv_(a, c, roots, -0.01)
    return 1
"""


def spelled(calls):
    return [f"torch.ops.aten._foreach_{call}" for call in calls]


def check_in_place(source, call):
    """Some of eager's GPU kernels forget to bump versions. Fusewire bumps them all."""
    eager, _ = prepare(source, call)

    def with_versions(*arguments):
        before = [(tensor, tensor.clone()) for tensor in tensors_in(arguments)]
        result = eager(*arguments)
        increment_version([tensor for tensor, old in before if not torch.equal(tensor, old)])
        return result

    return check(source, call, reference=with_versions)


def tensors(seed, sizes=SIZES, dtype=torch.float32):
    return [(sample(*s, seed=seed + 10 * n).abs() + 0.5).to(dtype) for n, s in enumerate(sizes)]


def operands(dtype=torch.float32):
    return *(tensors(seed, dtype=dtype) for seed in range(3)), torch.tensor(1.5, dtype=dtype)


def adam_state(sizes=SIZES):
    return tuple(tensors(seed, sizes) for seed in range(4))


@sweep
def test_each_overload(backend):
    check_together(spelled(WITH_IN_PLACE_FORM + OTHERS), operands())


@sweep
def test_each_overload_in_place(backend):
    for call in spelled(WITH_IN_PLACE_FORM):
        check_in_place(f"{call.replace('(', '_(', 1)}\nreturn 1", operands())


@sweep
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32], ids=str)
def test_dtypes(backend, dtype):
    calls = ["add(a, b)", "mul(a, 2.5)", "sqrt(a)", "maximum(a, 1)", "lerp(a, b, 0.5)", "norm(a)"]
    check_together(spelled(calls), operands(dtype))


@sweep
def test_layouts(backend):
    sources = spelled(["neg(a)", "add(a, b)", "mul(a, 2)"])
    weights = [sample(4, 3, 1, 1).as_strided((4, 3, 1, 1), (3, 1, 3, 3)), sample(3, 4).t()]
    check_together(sources, (weights, weights))
    check_together(sources, (weights, [LAYOUTS["every_other"](each) for each in weights]))


def test_an_optimiser_step(backend):
    check_in_place(ADAM, adam_state())


@pytest.mark.backends("native", "cuda")
def test_a_step_takes_at_most_one_kernel_for_each_parameter(backend):
    sizes = [(8, 5), (8,), (3, 2, 7)] * 20
    assert check_in_place(ADAM, adam_state(sizes)).calls[0].kernel_launches <= len(sizes)


MANY_SIZES = [(2 + n,) for n in range(40)] + [(3, 2 + n, 5) for n in range(40)] + [(70_001,)]


@pytest.mark.backends("native", "simulated_gpu", "cuda")
@pytest.mark.front_ends("torchscript")
def test_parameters_of_many_sizes_share_a_kernel(backend):
    report = check_in_place(ADAM.replace("0.999", "0.998"), adam_state(MANY_SIZES))
    assert report.calls[0].kernel_launches == len(MANY_SIZES)
    assert report.calls[0].kernels_compiled == 1


@pytest.mark.backends("native", "simulated_gpu", "cuda")
def test_norms_of_many_sizes_share_kernels(backend):
    calls = [([each[skip:].round() for each in tensors(0, MANY_SIZES)[1:]],) for skip in (0, 1)]
    report = check("torch.ops.aten._foreach_norm(a, 1)", *calls, exact=True)
    assert all(call.kernels_compiled <= 12 for call in report.calls)


@pytest.mark.backends("native", "simulated_gpu", "cuda")
def test_a_shared_kernel_gets_each_items_own_scalars_and_alignment(backend):
    items = [sample(50 + n, seed=n)[n % 3 :] for n in range(30)]
    factors = [0.5 + n for n in range(30)]
    check(", ".join(f"a[{n}] * b[{n}]" for n in range(30)), (items, factors), exact=True)


@pytest.mark.backends("native", "cuda")
@pytest.mark.parametrize("starts", [(0, 8, 16), (16, 8, 0), (0, 7, 16), (16, 0, 12), (3, 3, 16)])
def test_targets_in_one_buffer(backend, starts):
    flat = sample(24)
    targets = [flat[start : start + 8] for start in starts]
    are_apart = sorted(starts) == [0, 8, 16]
    if are_apart or backend.device == "cpu":  # A GPU's one kernel races with itself.
        source = "torch._foreach_mul_(a, 2)\nreturn 1"
        report = check(source, (targets,), must_fuse=False, unfused=["aten::_foreach_mul_"])
        assert bool(report.calls[0].fused_calls) == are_apart


@pytest.mark.backends("interpreter")
def test_a_refused_item_takes_back_the_writes_before_it(backend):
    source = "x = b + 1\ntorch._foreach_add_(a, 0.5)\nreturn x"
    check(source, ([sample(3), sample(3, dtype=torch.int32)], sample(3)))
    check(source, ([sample(3), sample(3, 0)], sample(3)), unfused=["aten::_foreach_add_"])


@pytest.mark.backends("interpreter")
@pytest.mark.parametrize("source", spelled(["add(a, b)", "mul(a, c)", "neg(a[:0])"]))
def test_bad_arguments_raise(backend, source):
    check_raises(source, tensors(0), tensors(1)[1:], sample(1))
