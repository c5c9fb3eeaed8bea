"""Under `torch.compile`, arithmetic on numbers is Python's."""

import pytest
import torch

from harness import check_compiled, sample


@pytest.mark.parametrize(
    "numbers",
    [
        "n // 0.1, n * 1e-20 % 1.0, -n % 0.3, n * b / 3, (n / 3) ** 0.5",
        "-n // 3, -n % 3, n % -3, b // n, b % n, min(n, b), max(n, 4.5), min(-n, 0.5)",
        "math.ceil(n * 1e30), math.floor(-n * 1e19), round(n / 2), int(-n / 3), n * b > 1e19",
    ],
)
def test_numbers_as_results(numbers):
    source = f"n = len(a)\nreturn a * n + 1, {numbers}"
    check_compiled(source, (sample(3), 7), (sample(5), 2**53 + 1), dynamic=True, exact=True)


@pytest.mark.parametrize(
    "number",
    [
        "(b * 6364136223846793005 + len(a)) % 1000",
        "b * b * b // (b * b + len(a))",
        "(a.repeat(2)[1:].size(0) * b * b) % 1001",
        "b * len(a)",
    ],
)
def test_integers_do_not_wrap(number):
    calls = [(torch.arange(4), b) for b in (3, 2**31 + 5, 2**61 + 1, 3)]
    report = check_compiled(f"(a + {number}) * 3", *calls, dynamic=True)
    assert report.errors == [None] * 4


@pytest.mark.parametrize("literal", [2**63, 0x9E3779B97F4A7C15, 2**64 - 1, -(2**63)])
def test_a_literal_of_64_bits(literal):
    source = f"(a + {literal}) * 3 + 1, (b * {literal}).relu() * 2"
    assert check_compiled(source, (torch.arange(6), sample(6))).errors == [None]


def test_a_division_by_zero_raises_after_the_draw_before_it():
    source = "y = a * 2 + torch.rand_like(a)\nreturn y * (7 // b)"
    report = check_compiled(source, (sample(4), 3), (sample(4), 0), dynamic=True)
    assert [type(each) for each in report.errors] == [type(None), ZeroDivisionError]


def test_arithmetic_on_sizes_cuts_no_kernel():
    source = """
        y = F.max_pool2d(a * 2, 3, 2)
        count = y.size(2) * y.size(3)
        return y.view(-1, count) + 1, count**0.5, count // 0.3, count // len(a)
    """
    report = check_compiled(source, (sample(2, 3, 9, 11),), (sample(2, 3, 13, 8),), dynamic=True)
    assert [each.fused_calls for each in report.calls] == [1, 1]
