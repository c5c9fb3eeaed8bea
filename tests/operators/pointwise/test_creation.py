"""Casts, and operators that make tensors out of sizes and numbers."""

import math

import pytest
import torch
from view_checks import check_exactly, eager_raises, laid_out

from harness import ALL_DTYPES, FLOAT_DTYPES, check, edge_values, sample, stock

pytestmark = [pytest.mark.backends("interpreter", "cuda"), pytest.mark.usefixtures("backend")]

# Tensors are made on the device of this argument.
ANCHOR = sample(2, 3)


def castable_values(source, target):
    """A float that the target integer cannot hold converts as the compiler of ATen pleased."""
    values = edge_values(source)
    if source.is_floating_point and not target.is_floating_point and target != torch.bool:
        return values[(values > (-1 if target == torch.uint8 else -128)) & (values < 128)]
    return values


@pytest.mark.backends("interpreter", "native", "cuda")
@pytest.mark.parametrize("source", ALL_DTYPES)
def test_casts(source):
    inputs = tuple(castable_values(source, target) for target in ALL_DTYPES)
    casts = [f"{name}.to({target})" for name, target in zip("abcdefghij", ALL_DTYPES, strict=True)]
    check_exactly(", ".join(casts), inputs)


@pytest.mark.parametrize(
    "expression",
    [
        "a.to(b)",
        "a.to(b, copy=True)",
        "a.type_as(b)",
        "a.to(b.dtype, non_blocking=True)",
        "a.to(device=b.device, dtype=b.dtype)",
        "a.to(b.device)",
        "a.float()",
        "torch.as_tensor(a, dtype=b.dtype)",
        "a._autocast_to_reduced_precision(True, True, torch.float16, torch.bfloat16)",
        "a._autocast_to_reduced_precision(False, False, torch.float16, torch.bfloat16)",
        "a._autocast_to_full_precision(True, True)",
        "a._autocast_to_full_precision(False, False)",
    ],
)
def test_conversions_copy_only_when_they_must(expression):
    for dtype in FLOAT_DTYPES:
        arguments = laid_out("every_other", 3, 4, dtype=dtype).t(), sample(1)
        check_exactly(f"y = {expression}\nreturn y, y * 2", arguments)


@pytest.mark.parametrize("dtype", [None, *ALL_DTYPES])
def test_filled_tensors(dtype):
    options = f"dtype={dtype}, device=a.device"
    makers = [
        f"torch.zeros([b, 3], {options})",
        f"torch.ones([2, b, 1], {options})",
        f"torch.eye(b, {options})",
        f"torch.eye(3, b, {options})",
        f"a.new_zeros([b], dtype={dtype})",
        f"a.new_ones([b, 2], dtype={dtype})",
    ]
    check_exactly(", ".join(makers), *[(ANCHOR.double(), size) for size in (2, 3, 4, 1, 0, -1)])


@pytest.mark.parametrize("dtype", [None, *ALL_DTYPES])
def test_fill_values(dtype):
    options = f"dtype={dtype}, device=a.device"
    makers = [
        f"torch.full([2, 3], b, {options})",
        f"torch.full_like(a, b, dtype={dtype})",
        f"a.new_full([2], b, dtype={dtype})",
        f"torch.scalar_tensor(b, {options})",
    ]
    floats = [0.1, -0.0, 2.7, -2.7, 300.0, 1e5, 1e300, math.inf, math.nan]
    for values in (floats, [3, -1, 200, -200, 70000, 2**40 + 1]):
        check_exactly(", ".join(makers), *[(ANCHOR.int(), value) for value in values])


@pytest.mark.parametrize(
    "expression",
    [
        "torch.empty([2, 3, 0, 4], device=a.device)",
        "torch.empty([2, 3, 4, 5], device=a.device, memory_format=torch.channels_last)",
        "torch.empty_like(a.t())",
        "torch.empty_like(a.t()[::2], dtype=torch.int8)",
        "a.new_empty([4, 1])",
        "torch.empty_strided([2, 1, 3], [1, 7, 2], device=a.device)",
    ],
)
def test_uninitialised_tensors(expression):
    check_exactly(
        f"y = {expression}\nreturn torch.ones_like(y), list(y.stride()), a * 2", (ANCHOR,)
    )


@pytest.mark.parametrize("dtype", [None, *ALL_DTYPES])
def test_arange_of_ints(dtype):
    bounds = [(0, 5, 1), (2, 40, 3), (7, -30, -4), (3, 3, 1), (1, 2, 9), (0, 5, 0), (0, 5, -1)]
    source = f"torch.arange(b, c, d, dtype={dtype}, device=a.device)"
    check_exactly(source, *[(ANCHOR, *each) for each in bounds])


@pytest.mark.parametrize("dtype", [None, torch.float64, torch.int32, torch.int64])
def test_arange_of_floats(dtype):
    bounds = [(0.0, 4.0, 1.0), (0.5, 50.0, 1.7), (3.3, -70.1, -1.3), (0.0, math.inf, 1.0)]
    source = f"torch.arange(b, c, d, dtype={dtype}, device=a.device)"
    # On the CPU the last bit depends on eager's vector width.
    options = {"exact": False}
    if dtype == torch.int64:
        options |= {"unfused": ["aten::arange"], "must_fuse": False}
    check_exactly(source, *[(ANCHOR, *each) for each in bounds], **options)


def test_arange_counts_as_eager_does():
    source = "torch.arange(b, device=a.device), torch.arange(1, b, 0.1, device=a.device).size(0)"
    check_exactly(source, *[(ANCHOR, end) for end in (1.3, 2.0, 1.7, 1.0)])


@pytest.mark.front_ends("torchscript")
def test_arange_in_too_few_digits_is_left_to_eager():
    source = "torch.arange(0.1, 90.0, 0.7, dtype=torch.bfloat16) * 2"
    check(source, (), exact=True, unfused=["aten::arange"], must_fuse=False)


@pytest.mark.parametrize("dtype", [None, *ALL_DTYPES[1:]])
def test_linspace(dtype):
    bounds = [(0.0, 1.0, 5), (3.3, 117.1, 38), (100.0, 2.5, 301), (1.5, 9.0, 1), (0.0, 1.0, 0)]
    source = f"torch.linspace(b, c, d, dtype={dtype}, device=a.device)"
    check_exactly(source, *[(ANCHOR, *each) for each in bounds])


@pytest.mark.parametrize("dtype", [None, torch.bool, torch.int8, torch.float16, torch.float64])
@pytest.mark.parametrize("function", ["tensor", "as_tensor"])
@pytest.mark.front_ends("torchscript")
def test_tensor_of_numbers(function, dtype):
    for data in ("b", "[b, c]"):
        source = f"torch.{function}({data}, dtype={dtype}, device=a.device).clone()"
        for numbers in [(0.1, -2.5), (300, -7), (True, False)]:
            # TorchScript's own `tensor` rounds floats to float32 first.
            calls = (ANCHOR, *numbers), (ANCHOR, *reversed(numbers))
            check(source, *calls, reference=stock(source), exact=True)


@pytest.mark.front_ends("torchscript")
def test_default_dtype():
    source = "torch.ones(2), torch.full([2], 0.1), torch.arange(2.0), torch.tensor([a]) * 2"
    torch.set_default_dtype(torch.float64)
    try:
        check_exactly(source, (0.1,))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "expression",
    [
        "torch.empty([2, 3], memory_format=torch.channels_last)",
        "torch.empty_strided([2, 3], [1])",
        "torch.linspace(0, 1, -1)",
        "torch.linspace(0, 300, 3, dtype=torch.int8)",
        "torch.tensor([[1, 2], [3]])",
    ],
)
def test_raises_what_eager_raises(expression):
    source = f"{expression} + a"
    assert eager_raises(source, (sample(),))
    check_exactly(source, (sample(),))


@pytest.mark.parametrize(
    ("expression", "operator"),
    [
        ("torch.empty_strided([2, 3], [8, 2]).stride(0), a * 2", "aten::empty_strided"),
        ("torch.zeros([2, 3], layout=torch.sparse_coo).dim(), a * 2", "aten::zeros"),
        ("torch.ones([2], dtype=torch.complex64).dim(), a * 2", "aten::ones"),
        ("(a * 2).to('meta').dim(), a * 3", "aten::to"),
    ],
)
@pytest.mark.front_ends("torchscript")
def test_unsupported_tensors_are_left_to_eager(expression, operator):
    check(expression, (ANCHOR,), unfused=[operator, "aten::dim", "aten::stride"], must_fuse=False)
