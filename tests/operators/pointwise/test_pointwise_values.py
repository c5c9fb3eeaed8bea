"""Every pointwise operator gives eager's values, or its exception, in every dtype."""

import pytest
import torch
from pointwise_checks import BINARY, TERNARY, UNARY, WITH_NUMBER, check_together, operands

from harness import ALL_DTYPES, FLOAT_DTYPES, INTEGER_DTYPES, check, sample

FAMILIES = {
    f"{arity}-{name}": (arity, family)
    for arity, families in enumerate([UNARY, BINARY, TERNARY], start=1)
    for name, family in families.items()
}


@pytest.mark.backends("interpreter", "cuda")
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
@pytest.mark.parametrize("name", FAMILIES)
def test_tensors(backend, name, dtype):
    arity, family = FAMILIES[name]
    family.check(operands(*[dtype] * arity))


@pytest.mark.backends("native")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32], ids=str)
@pytest.mark.parametrize("name", FAMILIES)
def test_tensors_in_machine_code(backend, name, dtype):
    arity, family = FAMILIES[name]
    family.check(operands(*[dtype] * arity))


@pytest.mark.backends("interpreter", "cuda")
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
@pytest.mark.parametrize("name", WITH_NUMBER)
def test_numbers(backend, name, dtype):
    for number in (3, -2, 0.3):
        is_rounded = number == 0.3 and dtype in (torch.float16, torch.bfloat16)
        unfused = ["aten::softshrink"] if is_rounded else []
        WITH_NUMBER[name].check((*operands(dtype), number), unfused=unfused)


@pytest.mark.backends("interpreter", "native", "cuda")
@pytest.mark.parametrize("dtype", [*FLOAT_DTYPES, torch.int16], ids=str)
def test_constant_exponents(backend, dtype):
    exponents = (0, 1, 2, 3, 5, 8, 9, -1, -2, -3, 0.5, -0.5, 2.0, 1.5)
    check_together([f"torch.pow(a, {exponent})" for exponent in exponents], operands(dtype))


@pytest.mark.backends("interpreter", "cuda")
@pytest.mark.front_ends("torchscript")
def test_changing_numbers_need_no_new_plan(backend):
    sources = [source for family in WITH_NUMBER.values() for source in family.sources]
    sources = [source for source in sources if "bitwise" not in source and ">>" not in source]
    calls = [(sample(7), 1.1 + step / 8) for step in range(6)]
    # Eager's softshrink keeps the sign of a zero only in the elements left over after its vectors.
    report = check(f"({', '.join(sources)})", *calls, signed_zeros=False)
    assert [activity.plans for activity in report.calls[2:]] == [0] * 4


@pytest.mark.backends("interpreter", "native")
@pytest.mark.parametrize("dtype", INTEGER_DTYPES, ids=str)
@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
def test_zero_divisor_raises(backend, name, dtype):
    dividend, divisor = sample(3, 5, dtype=dtype), torch.arange(5, dtype=dtype)
    good, bad, empty = (dividend, divisor + 1), (dividend, divisor), (dividend[:0], divisor)
    check(f"torch.{name}(a, b)", good, bad, good, empty, must_fuse=False)
    check_together([f"torch.{name}(a, 0)"], (dividend,))
