"""What the operator database does not show of the rules: that both orders compile, and zeros."""

import pytest
import torch
from training_checks import compare, leaves

from harness import recording
from harness.scripting import prepare

pytestmark = [pytest.mark.backends("interpreter"), pytest.mark.usefixtures("backend")]

IMAGES = ((2, 4, 6, 6), (4, 2, 3, 3), (4,))
HEADS = ((2, 2, 5, 4),) * 3


def prepared(source, arguments):
    """The eager function, and a scripted one whose next call is fused."""
    eager, compiled = prepare(source, arguments)
    with torch.no_grad():
        compiled(*arguments)
    return eager, compiled


def assert_compiled(source, arguments, order):
    eager, compiled = prepared(source, arguments)
    activity = compare(compiled, eager, arguments, "cpu", order)
    assert (activity.refusals, activity.fallback_calls) == ({}, 0)
    assert activity.fused_calls > order


@pytest.mark.parametrize(
    "source",
    [
        "F.conv2d(a, b, c, 2, 1, 1, 2).tanh()",
        "F.conv2d(a, b, c, 1, 'same', 2, 2).tanh()",
        "F.conv_transpose2d(a, b, c, 2, 1, 1, 2).tanh()",
        "F.max_pool2d(a.sin(), 3, 2) * F.avg_pool2d(a, 3, 2) + F.adaptive_avg_pool2d(a, 2)",
        "F.max_pool1d(a[0].sin(), 2) * F.avg_pool1d(a[1], 2) + F.adaptive_avg_pool1d(a[0], 3)",
        "F.interpolate(F.pad(a.sin(), [1, 1, 2, 0], 'reflect'), scale_factor=2.0).sin()",
        "F.mse_loss(a[0], a[1]) * F.smooth_l1_loss(a[0], a[1]) * F.huber_loss(a[0], a[1], 'none')",
        "F.cross_entropy(a, a.argmax(1)) * F.cross_entropy(a[0, 0], a[1, 0].argmax(1))",
        "x, y = torch.meshgrid([c, a[0, 0, 0]], indexing='xy')\nreturn (x * y).sin()",
        "a.prod(0).sin() + a.prod(1)[0] * a[1].prod(-1, keepdim=True)",
        "(a * 2).masked_scatter_(a > 0, a.sin().flip(0)).exp()",
    ],
)
def test_both_orders_compile(source):
    assert_compiled(source, leaves(*IMAGES, dtype=torch.float64), order=2)


def with_zeros():
    rows = [[2, 3, -1, 0.5, 4], [2, 0, 3, 4, 5], [0, 2, 0, 3, 4], [1, 2, 3, 4, 0]]
    return (torch.tensor(rows, dtype=torch.float64, requires_grad=True),)


def test_products_have_gradients_at_zeros():
    assert_compiled("(a.cumprod(1) + 1).sin() + a.prod(0)", with_zeros(), order=1)
    assert_compiled("(a.prod(1) + 1).sin() + a[1].prod()", with_zeros(), order=2)


def test_aten_takes_the_second_derivative_of_a_running_product():
    eager, compiled = prepared("(a.cumprod(1) + 1).sin()", with_zeros())
    activity = compare(compiled, eager, with_zeros(), "cpu", order=2)
    assert activity.refusals == {"aten::cumprod_backward": "it has no derivative rule"}


@pytest.mark.parametrize(
    ("settings", "order"),
    [
        ("is_causal=True", 1),
        ("(a[0, 0] @ b[0, 0].t()) > 0.5", 1),
        ("a[0, 0] @ b[0, 0].t(), scale=0.3", 2),
    ],
)
def test_attention(settings, order):
    source = f"F.scaled_dot_product_attention(a.sin(), b, c, {settings}).tanh()"
    assert_compiled(source, leaves(*HEADS, dtype=torch.float64), order)


def test_attention_drops_what_eager_drops():
    arguments = leaves(*HEADS, dtype=torch.float64)
    source = "F.scaled_dot_product_attention(a.sin(), b, c, dropout_p=0.3, is_causal=True)"
    found = []
    for function in prepared(source, arguments):
        torch.manual_seed(0)
        with recording() as activity:
            result = function(*arguments)
            found.append((result, torch.autograd.grad(result.sin().sum(), arguments)))
    torch.testing.assert_close(found[1], found[0])
    assert (activity.refusals, activity.fused_calls) == ({}, 2)
