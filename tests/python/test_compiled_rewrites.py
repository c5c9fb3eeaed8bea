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


def pooled_loss(images, filters):
    return F.max_pool2d(F.conv2d(images, filters).relu(), 2).flatten(1).square().sum()


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="fusewire", **options)


def assert_gradients_are_eagers(gradients, inputs):
    expected = torch.autograd.grad(pooled_loss(*inputs), inputs)
    torch.testing.assert_close(gradients, expected, check_stride=True)


@pytest.mark.backends("native")
@pytest.mark.parametrize("dynamic", [False, True])
def test_saved_images_stay_channels_last(dynamic, backend):
    def network(images, filters, more_filters):
        y = F.max_pool2d(F.conv2d(images, filters).relu(), 2, 1)
        return F.conv2d(y, more_filters).relu().sum()

    inputs = *images_and_filters(), sample(4, 8, 3, 3).requires_grad_()
    loss = compiled(network, dynamic=dynamic)(*inputs)
    saved = [each for each in loss.grad_fn.saved_tensors if each.shape[:2] == (2, 8)]
    assert saved
    assert all(each.is_contiguous(memory_format=torch.channels_last) for each in saved)


@pytest.mark.backends("native")
def test_hooks_on_saved_tensors_get_eagers(backend):
    def pack(tensor):
        assert tensor.dtype != torch.int32
        return tensor.view(-1), tensor.shape

    inputs = images_and_filters()
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed[0].view(packed[1])):
        loss = compiled(pooled_loss)(*inputs)
    assert_gradients_are_eagers(torch.autograd.grad(loss, inputs), inputs)


@pytest.mark.backends("native")
def test_compiled_autograd_restores_what_was_saved(backend):
    inputs = images_and_filters()
    loss = compiled(pooled_loss)(*inputs)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="fusewire")):
        gradients = torch.autograd.grad(loss, inputs)
    assert_gradients_are_eagers(gradients, inputs)


@pytest.mark.backends("native")
@pytest.mark.parametrize("step", ["a.roll(1, 2)", "F.group_norm(a, 2)", "F.channel_shuffle(a, 2)"])
def test_a_layout_that_tracing_gets_wrong_stays_eagers(step, backend):
    images, filters = images_and_filters()
    images = images.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    check_compiled(f"F.conv2d({step}.sin(), b).cos()", (images, filters))


@pytest.mark.backends("native")
def test_a_saved_image_that_is_returned_as_a_gradient(backend):
    class Energy(torch.autograd.Function):
        @staticmethod
        def forward(context, images, filters):
            context.save_for_backward(slope := F.conv2d(images, filters, padding=1))
            return (slope * images).sum()

        @staticmethod
        def backward(context, _):
            return context.saved_tensors[0], None

    call = sample(2, 4, 6, 6).requires_grad_(), sample(4, 4, 3, 3)
    check_compiled(lambda images, filters: Energy.apply(images, filters), call)


@pytest.mark.backends("native")
@pytest.mark.parametrize("fault", ["reading", "lowering", "launching"])
def test_a_backward_pass_that_falls_back_restores_what_was_saved(fault, backend):
    inputs = images_and_filters()
    with environment(FUSEWIRE_FALLBACK="allow"):
        result = compiled(pooled_loss)(*inputs)
        _testing.inject_fault(fault)
        try:
            with warnings.catch_warnings(), recording() as activity:
                warnings.simplefilter("ignore")
                gradients = torch.autograd.grad(result, inputs)
        finally:
            _testing.inject_fault(None)
    assert activity.fused_calls == 0
    assert_gradients_are_eagers(gradients, inputs)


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
