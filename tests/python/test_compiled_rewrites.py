"""Nothing shows of what the back end does to a training graph, but its speed and its memory."""

import warnings

import pytest
import torch
import torch.nn.functional as F

from fusewire import _testing
from harness import check_compiled, environment, recording, sample, whole_operands

pytestmark = pytest.mark.backends("native", "cuda")


def images_and_filters():
    return tuple(each.requires_grad_() for each in whole_operands((2, 4, 6, 6), (8, 4, 3, 3)))


@pytest.mark.parametrize(
    "results",
    [
        "(y * a[:, None, :1, None, :4, 0]).flatten(2), y * a[:, None, :1, :4, :4]",
        "F.dropout(y * a[:, None, :1, :4, :4], 0.5), F.dropout(y.relu(), 0.5)",
        "y.detach(), y.flatten(1), y.detach().detach()[1:], y * 2",
        "y.sum([2, 3], True).contiguous(memory_format=torch.channels_last) * 2, y.sum(1, True) + 1",
        "torch.func.grad(lambda y: F.max_pool2d(y, 2).square().sum())(y).square()",
    ],
)
def test_layouts_aliases_and_masks_are_eagers(results, backend):
    report = check_compiled(f"y = F.conv2d(a, b)\nreturn {results}", images_and_filters, exact=True)
    assert report.errors == [None]


def test_an_image_that_is_both_contiguous_and_channels_last(backend):
    image, filters = whole_operands((1, 1, 5, 5), (1, 1, 3, 3))
    call = image.clone(memory_format=torch.channels_last).requires_grad_(), filters
    check_compiled("F.conv2d(F.dropout2d(a, 0.5), b) * 2", call, dynamic=True)


@pytest.mark.backends("native")
@pytest.mark.parametrize("dynamic", [False, True])
def test_saved_images_stay_channels_last(dynamic, backend):
    def network(images, filters):
        y = F.max_pool2d(F.conv2d(images, filters).relu(), 2, 1)
        return F.conv2d(y, filters.transpose(0, 1)).relu().sum()

    def remember(tensor):
        if tensor.shape[:2] == (2, 8):
            saved.append(tensor)
        return tensor

    saved = []
    torch.compiler.reset()
    with torch.autograd.graph.saved_tensors_hooks(remember, lambda tensor: tensor):
        torch.compile(network, backend="fusewire", dynamic=dynamic)(*images_and_filters())
    assert saved
    assert all(each.is_contiguous(memory_format=torch.channels_last) for each in saved)


def test_positions_of_maxima_are_saved_as_int32(backend):
    saved = []
    torch.compiler.reset()
    pool = torch.compile(lambda x: F.max_pool2d(x.sin(), 2) * 2, backend="fusewire")
    images = sample(2, 3, 8, 8).to(backend.device).requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = pool(images)
    assert [each.dtype for each in saved if not each.is_floating_point()] == [torch.int32]
    expected = torch.autograd.grad((F.max_pool2d(images.sin(), 2) * 2).sum(), images)
    torch.testing.assert_close(torch.autograd.grad(result.sum(), images), expected)


@pytest.mark.backends("native")
@pytest.mark.parametrize("fault", ["reading", "lowering", "launching"])
def test_a_backward_pass_that_falls_back_restores_what_was_saved(fault, backend):
    def loss(images, filters):
        return F.max_pool2d(F.conv2d(images, filters).relu(), 2).flatten(1).square().sum()

    torch.compiler.reset()
    inputs = images_and_filters()
    with environment(FUSEWIRE_FALLBACK="allow"):
        result = torch.compile(loss, backend="fusewire")(*inputs)
        _testing.inject_fault(fault)
        try:
            with warnings.catch_warnings(), recording() as activity:
                warnings.simplefilter("ignore")
                gradients = torch.autograd.grad(result, inputs)
        finally:
            _testing.inject_fault(None)
    assert activity.fused_calls == 0
    expected = torch.autograd.grad(loss(*inputs), inputs)
    torch.testing.assert_close(gradients, expected, check_stride=True)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_operators_that_only_aot_autograd_emits_give_eagers_strides(layout, backend):
    source = """
        results = F.logsigmoid(a), F.prelu(a, b), F.mish(a), F.glu(a, 1)
        return *results, F.huber_loss(a, a.flip(0))
    """
    images = sample(2, 4, 3, 5).contiguous(memory_format=layout)
    check_compiled(source, (images.requires_grad_(), sample(4).requires_grad_()))


def test_a_nan_reaches_the_gradient_of_a_smooth_l1_loss(backend):
    predictions = torch.tensor([0.25, float("nan"), -3.0, 2.0, float("inf")], requires_grad=True)
    check_compiled("F.smooth_l1_loss(a * 2, b, beta=0.75)", (predictions, sample(5)))


def test_weight_normalisation_in_half_precision(backend):
    operands = (sample(*shape, dtype=torch.float16).requires_grad_() for shape in ((4, 6), (4, 1)))
    report = check_compiled("torch._weight_norm(a, b, 0).relu() * 2", tuple(operands))
    assert report.errors == [None]
