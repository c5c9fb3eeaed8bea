"""`nll_loss` and `cross_entropy`."""

import itertools
import math

import pytest
import torch
from gather_checks import positions
from view_checks import eager_raises, laid_out

from harness import FLOAT_DTYPES, LAYOUTS, check, sample, stock

pytestmark = [pytest.mark.backends("interpreter", "cuda"), pytest.mark.usefixtures("backend")]

REDUCTIONS = ("none", "mean", "sum")
# The arguments are the scores, the target and the weights.
OF_LABELS = [
    "F.nll_loss(a, b, c, ignore_index=1, reduction='{}')",
    "F.cross_entropy(a, b, c, ignore_index=1, reduction='{}')",
    "F.cross_entropy(a, b, c, ignore_index=1, reduction='{}', label_smoothing=0.25)",
]
OF_PROBABILITIES = [
    "F.cross_entropy(a, b, c, reduction='{}')",
    "F.cross_entropy(a, b, c, reduction='{}', label_smoothing=0.25)",
]


def call(loss, *shape, dtype=torch.float32, weighted=True, layout="contiguous"):
    class_dim = min(len(shape) - 1, 1)
    classes = shape[class_dim]
    if loss in OF_PROBABILITIES:
        target = sample(*shape, seed=1).softmax(class_dim).to(dtype)
    else:
        target = positions(classes, *shape[:class_dim], *shape[class_dim + 1 :])
    target = LAYOUTS[layout](target) if target.dim() > 0 else target
    weight = (sample(classes, seed=2).abs() + 0.5).to(dtype) if weighted else None
    return laid_out(layout, *shape, dtype=dtype), target, weight


def with_each_reduction(loss, reductions=REDUCTIONS):
    return ", ".join(loss.format(reduction) for reduction in reductions)


@pytest.mark.backends("interpreter", "avx512", "avx2", "simulated_gpu", "cuda")
@pytest.mark.parametrize("loss", OF_LABELS + OF_PROBABILITIES)
@pytest.mark.parametrize(
    ("reduction", "weighted"), [("none", True), ("mean", True), ("mean", False), ("sum", False)]
)
def test_changing_sizes(loss, reduction, weighted):
    shapes = [(9, 37), (70, 5), (3, 130)]
    check(loss.format(reduction), *[call(loss, *shape, weighted=weighted) for shape in shapes])


@pytest.mark.parametrize("loss", OF_LABELS + OF_PROBABILITIES)
@pytest.mark.parametrize(
    "shape", [(1, 7), (6, 1), (2, 3), (2, 6, 5), (2, 6, 3, 4), (2, 3, 2, 1, 4), (0, 6), (2, 6, 0)]
)
def test_shape(loss, shape):
    check(with_each_reduction(loss), call(loss, *shape), must_fuse=0 not in shape)


@pytest.mark.parametrize("loss", OF_LABELS + OF_PROBABILITIES)
def test_one_sample(loss, backend):
    # On CUDA the mean of one label is left to ATen.
    reductions = REDUCTIONS if backend.device == "cpu" else ("none", "sum")
    scores, target, weight = call(loss, 7)
    scores[2] = 0
    targets = [target] if loss in OF_PROBABILITIES else [torch.tensor(label) for label in range(3)]
    check(with_each_reduction(loss, reductions), *[(scores, each, weight) for each in targets])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(layout):
    for loss in OF_LABELS + OF_PROBABILITIES:
        check(with_each_reduction(loss), call(loss, 2, 6, 3, 4, layout=layout))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("loss", OF_LABELS + OF_PROBABILITIES)
def test_dtype(loss, dtype):
    """`nll_loss` is held to float64, since eager's adds reduced floats up without widening."""
    source = with_each_reduction(loss)

    def in_float64(*arguments):
        widened = [each.double() if each.is_floating_point() else each for each in arguments]
        return tuple(result.to(dtype) for result in stock(source)(*widened))

    arguments = call(loss, 11, 7, dtype=dtype)
    check(source, arguments, reference=in_float64 if loss == OF_LABELS[0] else None)


def test_probabilities_and_weights_promote():
    loss = OF_PROBABILITIES[1]
    scores, target, weight = call(loss, 5, 7)
    check(with_each_reduction(loss), (scores, target.bfloat16(), weight.half()))
    check(loss.format("sum"), (scores.double(), target.double(), weight.long()))


def test_labels_that_are_bytes():
    scores, labels, _ = call(OF_LABELS[0], 9, 7)
    check("F.nll_loss(a, b), F.cross_entropy(a, b)", (scores, labels.byte()))


def test_the_forms_for_one_rank():
    check("torch._C._nn.nll_loss(a, b, c, 1)", call(OF_LABELS[0], 9, 7))
    check("torch._C._nn.nll_loss2d(a, b, c, 0)", call(OF_LABELS[0], 2, 7, 3, 4))


@pytest.mark.parametrize("loss", OF_LABELS)
def test_ignored_samples_do_not_count_whatever_they_hold(loss):
    scores, labels, weight = call(loss, 9, 7)
    scores[labels == 1] = math.nan
    scores[0], labels[0] = math.inf, 1
    all_ignored = scores, torch.ones_like(labels), weight
    weightless = scores, labels, weight * 0
    check(with_each_reduction(loss), (scores, labels, weight), all_ignored, weightless)


def test_changing_parameters():
    scores, labels, _ = call(OF_LABELS[0], 9, 7)
    parameters = itertools.product([-100, 3, 255], [0.0, 0.1, 1.0])
    calls = [
        (scores, labels.masked_fill(labels == 2, ignored), ignored, smoothing)
        for ignored, smoothing in parameters
    ]
    check("F.cross_entropy(a, b, ignore_index=c, label_smoothing=d)", *calls)


@pytest.mark.backends("interpreter", "native", "simulated_gpu")
@pytest.mark.parametrize("loss", OF_LABELS)
def test_a_bad_label_raises(loss):
    scores, labels, weight = call(loss, 19, 7)
    calls = [
        (scores, labels.index_fill(0, torch.tensor(18), bad), weight) for bad in (7, -1, 2**40)
    ]
    for source in (loss.format("mean"), loss.format("none") + "[:2] * 2"):
        assert all(eager_raises(source, each) for each in calls)
        check(source, (scores, labels, weight), *calls)


@pytest.mark.parametrize(
    "expression",
    [
        "F.nll_loss(a, b[1:])",
        "F.nll_loss(a, b.int())",
        "F.nll_loss(a, b[:, None])",
        "F.nll_loss(a.long(), b)",
        "F.nll_loss(a[0, 0], b[0])",
        "F.nll_loss(a, b, c[1:])",
        "F.nll_loss(a, b, c.double())",
        "torch._C._nn.nll_loss(a[:, :, None], b[:, None])",
        "torch._C._nn.nll_loss2d(a, b)",
        "F.cross_entropy(a, a.long())",
        "F.cross_entropy(a, a, c[None])",
        "F.cross_entropy(a, a, ignore_index=0)",
        "F.cross_entropy(a, b, label_smoothing=1.5)",
    ],
)
def test_raises_what_eager_raises(expression):
    arguments = call(OF_LABELS[0], 5, 7)
    assert eager_raises(expression, arguments)
    check(expression, arguments, must_fuse=False)


@pytest.mark.backends("interpreter")
def test_autocast_is_left_to_aten():
    arguments = call(OF_LABELS[0], 5, 7, dtype=torch.bfloat16)
    source = "F.cross_entropy(a, b, c, reduction='none') + 1"
    with torch.autocast("cpu"):
        check(source, arguments, reference=stock(source), unfused=["aten::cross_entropy_loss"])
