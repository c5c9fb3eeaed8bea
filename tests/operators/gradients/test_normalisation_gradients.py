"""The gradients of layer, group and batch norm, and batch norm's running statistics."""

import itertools

import pytest
import torch
from gradient_checks import aten, check_raises, in_both_formats, on_device, parameter_types, wanted
from pointwise_checks import check_together
from reduction_checks import check_accuracy, compiled_sweep, layouts_of, sweep

from harness import FLOAT_DTYPES, backends, check, sample

EVERYTHING = [True, True, True]
GROUPS = 2


def parameters(length, dtype):
    return [on_device(sample(length, dtype=dtype, seed=seed)) for seed in (2, 3)]


def gradient_like(batch):
    return sample(*batch.shape, dtype=batch.dtype, seed=1)


# Each of these gives the source text and the arguments for a batch. The first two arguments are
# the result's gradient and the batch.
def layer_norm(batch, dtype, mask=EVERYTHING):
    weight, bias = parameters(batch.size(-1), dtype)
    _, *saved = torch.native_layer_norm(on_device(batch), batch.shape[-1:], weight, bias, 1e-5)
    (source,) = aten(f"native_layer_norm_backward(a, b, [b.size(-1)], c, d, e, f, {mask})")
    return wanted(source, mask), (gradient_like(batch), batch, *saved, weight, bias)


def group_norm(batch, dtype, mask=EVERYTHING):
    weight, bias = parameters(batch.size(1), dtype)
    sizes = (*batch.shape[:2], batch[0, 0].numel(), GROUPS)
    _, *saved = torch.native_group_norm(on_device(batch).contiguous(), weight, bias, *sizes, 1e-5)
    stated = f"b.size(0), b.size(1), b[0, 0].numel(), {GROUPS}"
    (source,) = aten(f"native_group_norm_backward(a, b, c, d, e, {stated}, {mask})")
    return wanted(source, mask), (gradient_like(batch), batch, *saved, weight)


def batch_norm(batch, dtype, mask=EVERYTHING, training=True):
    weight, mean = parameters(batch.size(1), dtype)
    running = (mean, weight.abs() + 0.5)
    _, *saved = torch.native_batch_norm(on_device(batch), weight, None, *running, training, 0, 1e-5)
    (source,) = aten(f"native_batch_norm_backward(a, b, c, d, e, f, g, {training}, 1e-5, {mask})")
    return wanted(source, mask), (gradient_like(batch), batch, weight, *running, *saved)


def frozen_batch_norm(batch, dtype, mask=EVERYTHING):
    return batch_norm(batch, dtype, mask, training=False)


each_layer = pytest.mark.parametrize(
    "layer", [layer_norm, group_norm, batch_norm, frozen_batch_norm]
)


def left_to_aten():
    """On a GPU, some layouts and masks leave it to eager's choice of kernel what is returned."""
    names = ["aten::native_batch_norm_backward", "aten::native_group_norm_backward"]
    return {"unfused": names, "must_fuse": False} if backends.current().device == "cuda" else {}


@each_layer
def test_on_every_backend(backend, layer):
    check(*layer(sample(3, 6, 37), torch.float32))


@compiled_sweep
@each_layer
def test_accuracy_of_long_sums(backend, layer):
    source, call = layer(sample(5, 4, 9, 130) * 2 + 3, torch.float32)
    check_accuracy([source], call)


@sweep
@each_layer
@pytest.mark.parametrize("dtype", FLOAT_DTYPES[:2], ids=str)
def test_reduced_floats(backend, layer, dtype):
    mixes = backend.device == "cpu" or layer in (batch_norm, frozen_batch_norm)
    for parameter_type in parameter_types(dtype) if mixes else [dtype]:
        source, call = layer(sample(3, 6, 5, 7, dtype=dtype), parameter_type)
        check_accuracy([source], call)


@sweep
@each_layer
def test_masks(backend, layer):
    for mask in itertools.product([False, True], repeat=3):
        if any(mask):
            check(*layer(sample(3, 4, 5).double(), torch.float64, list(mask)), **left_to_aten())


@sweep
@pytest.mark.parametrize("sizes", [(5, 6), (2, 6, 3, 5), (1, 6, 1, 7), (3, 6, 1, 1)], ids=str)
@pytest.mark.parametrize("layer", [layer_norm, batch_norm, frozen_batch_norm])
def test_layouts(backend, layer, sizes):
    source, (gradient, batch, *rest) = layer(sample(*sizes).double(), torch.float64)
    calls = [(gradient, each, *rest) for each in layouts_of(batch)]
    calls += [(each, batch, *rest) for each in layouts_of(gradient)[::3]]
    calls.append((*in_both_formats(gradient, batch)[1], *rest))
    # With a batch of one, eager's CPU kernel may take the two for the same layout.
    is_misread = {"unfused": ["aten::native_batch_norm_backward"]} if sizes[0] == 1 else {}
    check(source, *calls, signed_zeros=False, **(is_misread | left_to_aten()))


@sweep
def test_group_norm_with_channels_last(backend):
    source, (gradient, batch, *rest) = group_norm(sample(2, 6, 3, 5), torch.float32)
    check(source, (*in_both_formats(gradient, batch)[1], *rest), **left_to_aten())


@sweep
def test_without_parameters(backend):
    batch = sample(3, 4, 5)
    only_input = [True, False, False]
    for layer, names in ((layer_norm, "ef"), (group_norm, "e"), (batch_norm, "cde")):
        source, call = layer(batch, torch.float32, only_input)
        for name in names:
            source = source.replace(f" {name},", " None,")
        check(source, call)


@pytest.mark.backends("native", "cuda")
@pytest.mark.parametrize("layer", [layer_norm, group_norm, batch_norm])
def test_sizes_change(backend, layer):
    sizes = [(3, 4, 9), (5, 6, 11), (6, 8, 13), (7, 10, 17)]
    cases = [layer(sample(*each).double(), torch.float64) for each in sizes]
    check(cases[0][0], *(call for _, call in cases))


@pytest.mark.backends("interpreter")
def test_bad_arguments_raise(backend):
    source, (gradient, *rest) = layer_norm(sample(3, 4), torch.float32)
    check_raises(source.replace("[b.size(-1)]", "[5]"), gradient, *rest)
    check_raises(source, gradient.double(), *rest)


def running_call(batch, dtype):
    weight, bias, mean, spread = (sample(batch.size(1), dtype=dtype, seed=n) for n in range(1, 5))
    return batch, weight, bias, mean, spread.abs()


RUNNING = aten(
    "_native_batch_norm_legit_functional(a, b, c, d, e, True, 0.1, 1e-5)",
    "_native_batch_norm_legit_functional(a, b, None, d, e, True, 1.0, 0.5)",
    "_native_batch_norm_legit_functional(a, b, c, d, e, False, 0.1, 1e-5)",
)


def test_running_statistics(backend):
    calls = in_both_formats(*running_call(sample(3, 6, 5, 7) + 2, torch.float32))
    check_together(RUNNING, *calls)


@sweep
@pytest.mark.parametrize("dtype", FLOAT_DTYPES[:2], ids=str)
def test_running_statistics_of_reduced_floats(backend, dtype):
    for parameter_type in parameter_types(dtype):
        check_accuracy(RUNNING[:2], running_call(sample(3, 6, 35, dtype=dtype), parameter_type))
