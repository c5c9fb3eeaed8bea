"""Under `torch.compile`, checks and side effects all run, and exceptions stay as they are."""

import pytest
import torch

from fusewire import _testing
from harness import check_compiled, environment, recording, sample

GOOD, BAD = torch.tensor([0, 2, 1]), torch.tensor([0, -7, 1])


@pytest.fixture(autouse=True)
def _data_dependent_numbers():
    torch.compiler.reset()
    with torch._dynamo.config.patch(
        capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        yield


class Refused(Exception):
    pass


@torch.library.custom_op("checks_test::positive", mutates_args=())
def positive(x: torch.Tensor) -> torch.Tensor:
    if (x < 0).any():
        raise Refused("a number is negative")
    return x.clone()


positive.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("assert (b >= 0).all(), 'negative'", RuntimeError),
        ("torch._assert_async(b.min() >= 0, 'negative')", RuntimeError),
        ("torch._check(b[b >= 0].shape[0] == 3)", RuntimeError),
        ("torch.sym_constrain_range(b.min().item(), min=0)", RuntimeError),
        ("y = y + F.one_hot(b, 3)", RuntimeError),
        ("y = y + y[b]", IndexError),
        ("y = y + F.embedding(b, y)", IndexError),
        ("y = y + torch.linalg.cholesky(torch.diag(b + 1.0))", torch.linalg.LinAlgError),
        ("y = y + torch.ops.checks_test.positive(b)", Refused),
        ("y = y + 6 // (b.min().item() + 7)", ZeroDivisionError),
    ],
)
def test_a_check_raises_in_its_turn(statement, error):
    """The draw before it has moved the generator, and the one after it has not."""
    source = f"y = a * 2 + torch.rand_like(a)\n{statement}\nreturn y * torch.rand_like(a) + 1"
    report = check_compiled(source, (sample(3, 3), GOOD), (sample(3, 3), BAD))
    is_traced_away = torch.__version__ < "2.14" and (
        "one_hot" in statement or "[0] ==" in statement
    )
    if not is_traced_away:
        assert [type(each) for each in report.errors] == [type(None), error]


def test_checks_raise_in_training_too():
    loss = "assert (a < 100).all(), 'a logit is huge'\nreturn F.cross_entropy(a * 2, b)"
    logits = sample(3, 4).requires_grad_()
    huge = (logits.detach() + 200).requires_grad_()
    report = check_compiled(loss, (logits, GOOD), (huge, GOOD), (logits, BAD))
    assert [type(each) for each in report.errors] == [type(None), RuntimeError, IndexError]


@pytest.mark.filterwarnings("ignore:Fusewire failed")
def test_a_group_that_fails_to_compile_still_raises_as_eager_does():
    fused = torch.compile(lambda x, i: x[i] * 2 + 1, backend="fusewire")
    _testing.inject_fault("lowering")
    try:
        with (
            environment(FUSEWIRE_FALLBACK="allow"),
            recording() as activity,
            pytest.raises(IndexError, match=r"^index -7 is out of bounds"),
        ):
            fused(sample(3), BAD)
    finally:
        _testing.inject_fault(None)
    assert (activity.plans, activity.kernel_launches) == (1, 0)


def test_a_failed_allocation_raises_the_allocators_own_error():
    huge = torch.ones(1).expand(1 << 25)
    fused = torch.compile(lambda x: (x[:, None] * x).relu(), backend="fusewire")
    with pytest.raises(RuntimeError, match=r"^\[enforce fail.*can't allocate memory"):
        fused(huge)


def test_a_draw_that_nothing_reads_still_moves_the_generator():
    check_compiled(
        "torch.rand(5)\ntorch.poisson(a.abs())\nreturn a * torch.rand_like(a) + 1", (sample(7),)
    )


def test_effects_happen_once_and_in_order(capfd):
    def noisy(x):
        torch.ops.aten._print("first")
        y = x * 2 + 1
        torch.ops.aten._print("second")
        return y.relu() * 3

    with recording() as activity:
        torch.compile(noisy, backend="fusewire", fullgraph=True)(sample(5))
    assert capfd.readouterr().out == "first\nsecond\n"
    assert activity.kernel_launches > 0


def test_the_checks_of_an_exported_program_that_tracing_settles_cut_no_kernel():
    def converted(x):
        y = x * 2 + 1
        torch.ops.aten._assert_tensor_metadata.default(y, dtype=torch.float32)
        return y.double() * 3

    (activity,) = check_compiled(converted, (sample(5),)).calls
    assert activity.kernel_launches == 1


@pytest.mark.parametrize("trains", [False, True])
def test_a_singular_matrix_raises_as_in_eager(trains):
    def function(x):
        return (torch.linalg.inv(x * 2 + 1) * 3).tanh()

    compiled = torch.compile(function, backend="fusewire")
    x = (torch.eye(3) * 4).requires_grad_(trains)
    with recording() as activity:
        actual, expected = compiled(x), function(x)
    assert activity.kernel_launches > 0
    torch.testing.assert_close(actual, expected)
    if trains:
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (actual, expected)))
    with pytest.raises(torch.linalg.LinAlgError):
        compiled(torch.zeros(3, 3, requires_grad=trains))
