"""Quantisation gives eager's bits."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Defines the operators.

from harness import FLOAT_DTYPES, LAYOUTS, check, edge_values, fresh, recording, sample, stock

pytestmark = [
    pytest.mark.backends("native", "cuda"),
    pytest.mark.usefixtures("backend"),
    pytest.mark.filterwarnings("ignore:.*quantize.*deprecated"),
]

ZERO_POINTS = {"quint8": (0, 127, 200), "qint8": (0, -100, 5), "qint32": (0, -5, 301)}
OPS = "torch.ops.quantized_decomposed"


def awkward_values(scale):
    """Ties between two levels and their neighbours, and values far out of range."""
    ties = (torch.arange(-300, 300) + 0.5) * scale
    near = [ties.nextafter(ties + step) for step in (-1, 1)]
    far = torch.tensor([3e9, -3e9, 2e9, -2e9, 2**24 + 2]) * scale
    return torch.cat([ties, *near, far, edge_values(torch.float32), sample(1000) * 100 * scale])


@pytest.mark.backends("interpreter", "avx512", "avx2", "sse2", "cuda")
@pytest.mark.parametrize("dtype", ZERO_POINTS)
def test_a_round_trip_is_one_kernel(dtype):
    calls = [
        (awkward_values(scale), scale, zero_point)
        for scale in (0.1, 1.0, 0.037)
        for zero_point in ZERO_POINTS[dtype]
    ]
    source = f"torch.quantize_per_tensor(a * 1.0, b, c, torch.{dtype}).dequantize() * 2"
    report = check(source, *calls, exact=True)
    assert {call.kernel_launches for call in report.calls} == {1}


def test_layouts_and_sizes():
    source = "torch.quantize_per_tensor(a, 0.1, 3, torch.quint8).dequantize()"
    x = sample(2, 3, 4, 5)
    for layout in LAYOUTS.values():
        check(source, (layout(x),), exact=True)
    channels_last = x.contiguous(memory_format=torch.channels_last)
    for each in (channels_last, channels_last[:, :1], channels_last[..., :1, :1], x[:0], x.sum()):
        check(source, (each,), exact=True)


@pytest.mark.backends("native")
def test_parameters_in_tensors():
    source = "torch.quantize_per_tensor(a, b, c, torch.qint8).dequantize() + 1"
    check(source, (awkward_values(0.3), torch.tensor(0.3), torch.tensor(4)), exact=True)


def test_bad_arguments_raise():
    source = "torch.quantize_per_tensor(a * 2, 0.1, b, torch.quint8).dequantize()"
    x = sample(37)
    check(source, (x, 3), (x, 256), (x, -1), (x.double(), 3), exact=True)


def test_dequantizing_a_plain_tensor_converts_it():
    for dtype in FLOAT_DTYPES:
        check("(a * 2).dequantize() + 1", (sample(37, dtype=dtype),), exact=True)


def escaping(x):
    quantized = torch.quantize_per_tensor(x * 2, 0.1, 3, torch.qint8)
    return quantized, [quantized], quantized.dequantize() + 1


def read_by_others(x):
    quantized = torch.quantize_per_tensor(x * 2, 0.1, 3, torch.qint8)
    turned = quantized.transpose(0, 1)
    return turned, [torch.clone(quantized)], turned.dequantize() + quantized.q_scale()


@pytest.mark.parametrize("function", [escaping, read_by_others])
def test_a_quantised_tensor_that_leaves_the_plan_is_eagers(function, backend):
    def contents(tensor):
        integers = tensor.int_repr().tolist()
        return tensor.dtype, tensor.stride(), tensor.q_scale(), tensor.q_zero_point(), integers

    x = sample(2, 3, 4, 5).contiguous(memory_format=torch.channels_last).to(backend.device)
    compiled, expected = fresh(function), function(x)
    with recording() as activity:
        for _ in range(3):
            actual = compiled(x)
    assert activity.kernel_launches
    assert "aten::quantize_per_tensor" not in activity.refusals
    assert contents(actual[0]) == contents(expected[0])
    assert contents(actual[1][0]) == contents(expected[1][0])
    assert (actual[0] is actual[1][0]) == (expected[0] is expected[1][0])
    assert torch.equal(actual[2], expected[2])


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_fake_quantisation(dtype):
    source = "torch.fake_quantize_per_tensor_affine(a, b, c, d, e)"
    x = awkward_values(0.1).to(dtype)
    check(source, (x, 0.1, 3, 0, 255), (x, 0.037, 0, -128, 127), (x, 0.1, 9, 0, 7), exact=True)
    for layout in LAYOUTS.values():
        check(source, (layout(sample(3, 4, 5, dtype=dtype)), 0.1, 3, 0, 255), exact=True)


def left_to_aten(backend):
    """A scale of 0 must raise, and a GPU kernel could only ruin the context with an assertion."""
    return ["quantized_decomposed::quantize_per_tensor"] if backend.device == "cuda" else []


def finite_values(scale):
    """Eager's cast of a NaN to an integer is undefined."""
    return awkward_values(scale).nan_to_num()


@pytest.mark.parametrize("levels", ["0, 255, torch.uint8", "-127, 127, torch.int8"])
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_decomposed_per_tensor(backend, levels, dtype):
    source = f"""
        q = {OPS}.quantize_per_tensor(a, b, c, {levels})
        return q, {OPS}.dequantize_per_tensor(q, b, c, {levels}, out_dtype=a.dtype)
    """
    x = finite_values(0.1).to(dtype)
    check(source, (x, 0.1, 3), (x, 0.037, 100), (x, 0.0, 3), exact=True)
    calls = [(x, torch.tensor([scale]), torch.tensor([5])) for scale in (0.037, 0.0)]
    check(source, *calls, reference=stock(source), unfused=left_to_aten(backend), exact=True)


def test_decomposed_bounds_that_are_out_of_range_raise():
    source = f"{OPS}.quantize_per_tensor(a, 0.1, 0, b, c, torch.int8)"
    x = sample(37)
    check(source, (x, -128, 127), (x, -129, 127), (x, 0, 128), exact=True)


@pytest.mark.backends("native")
def test_decomposed_parameters_that_are_all_tensors():
    source = f"""
        q = {OPS}.quantize_per_tensor(a, b, c, d, e, torch.int16)
        return q, {OPS}.dequantize_per_tensor(q, b, c, d, e, torch.int16)
    """
    x, bounds = finite_values(0.1), (torch.tensor(-999), torch.tensor(999))
    scales = [torch.tensor([scale], dtype=torch.float64) for scale in (0.1, 0.0)]
    check(
        source,
        *((x, scale, torch.tensor(7), *bounds) for scale in scales),
        reference=stock(source),
        exact=True,
    )


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_decomposed_per_channel(axis):
    source = f"""
        q = {OPS}.quantize_per_channel(a, b, c, {axis}, -128, 127, torch.int8)
        symmetric = {OPS}.dequantize_per_channel(q, b, None, {axis}, -128, 127, torch.int8)
        return q, symmetric, {OPS}.dequantize_per_channel(q, b, c, {axis}, -128, 127, torch.int8)
    """
    for layout, dtype in zip(LAYOUTS.values(), [torch.float32, torch.float64] * 3, strict=True):
        x = layout(sample(3, 4, 37))
        scales = torch.linspace(0.01, 0.2, x.size(axis), dtype=dtype)
        check(source, (x, scales, torch.arange(x.size(axis)) - 2), exact=True)


def test_decomposed_layouts():
    source = f"""
        q = {OPS}.quantize_per_tensor(a, 0.1, 3, 0, 255, torch.uint8)
        return q, {OPS}.dequantize_per_tensor(b, 0.1, 3, 0, 255, torch.uint8)
    """
    for layout in LAYOUTS.values():
        check(source, (layout(sample(3, 1, 5)), layout(sample(3, 1, 5, dtype=torch.uint8))))


@pytest.mark.parametrize("name", ["choose_qparams", "choose_qparams_symmetric"])
@pytest.mark.parametrize("levels", ["0, 255, {}torch.uint8", "-128, 127, {}torch.int8"])
def test_dynamic_quantisation(backend, name, levels):
    source = f"""
        scale, zero_point = {OPS}.{name}(a, {levels.format("1e-6, ")})
        q = {OPS}.quantize_per_tensor(a, scale, zero_point, {levels.format("")})
        back = {OPS}.dequantize_per_tensor(q, scale, zero_point, {levels.format("")})
        return scale, zero_point, back
    """
    for dtype in (torch.float32, torch.bfloat16):
        x = sample(5, 37, dtype=dtype)
        calls = (x,), (x.abs(),), (-x.abs() * 50,), (x * 0,), (x[:2],)
        check(source, *calls, reference=stock(source), unfused=left_to_aten(backend), exact=True)
