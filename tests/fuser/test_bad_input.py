"""Bad input raises what eager raises, and the next call works."""

import pytest
import torch

from harness import check, fresh, sample

MATRIX = sample(3, 8)
INTEGERS = sample(37, dtype=torch.int32)
DIVISORS = torch.full((37,), 3, dtype=torch.int32)

# The source, good arguments, and bad ones.
CASES = {
    "no_broadcast": ("a * b + a", (MATRIX, sample(8)), (MATRIX, sample(7))),
    "no_such_dimension": ("a.transpose(0, 1) * 2", (MATRIX,), (sample(8),)),
    "row_out_of_range": ("a[2] * 2", (MATRIX,), (sample(2, 8),)),
    "scalar_out_of_range": ("a.select(0, b) * 2", (MATRIX, 2), (MATRIX, 3)),
    "wrong_element_count": ("(a * 2).view(4, -1)", (MATRIX,), (sample(3, 7),)),
    "view_needs_a_copy": ("(a * 2).view(-1) + 1", (MATRIX,), (sample(8, 3).t(),)),
    "pieces_do_not_match": ("torch.cat([a * 2, b])", (MATRIX, MATRIX), (MATRIX, sample(3, 7))),
    "bitwise_on_floats": ("(a & a) + 1", (INTEGERS,), (sample(37),)),
    "negated_bool": ("-a * 2", (INTEGERS,), (INTEGERS > 0,)),
    "in_place_needs_a_wider_dtype": ("(a * 2).add_(b)", (INTEGERS,) * 2, (INTEGERS, sample(37))),
    "in_place_cannot_grow": ("(a * 2).add_(b)", (MATRIX, sample(8)), (sample(8), MATRIX)),
    "too_few_chunks": ("x, y = a.chunk(2)\nreturn x * y", (sample(2, 8),), (sample(1, 8),)),
}


@pytest.mark.parametrize("name", CASES)
def test_bad_call_between_good_ones(name, backend):
    source, good, bad = CASES[name]
    report = check(source, good, bad, good)
    assert report.calls[1].fused_calls == 0
    assert report.calls[2].fused_calls == 1


@pytest.mark.parametrize("name", CASES)
def test_bad_call_comes_first(name):
    source, good, bad = CASES[name]
    assert check(source, bad, good).calls[1].fused_calls == 1


def test_mismatch_after_sizes_became_symbolic(backend):
    sizes = [(3, 3), (4, 4), (5, 5), (6, 7), (7, 6), (6, 1), (8, 8)]
    check("a * b + a", *((sample(m), sample(n)) for m, n in sizes))


def with_a_zero(index):
    return DIVISORS.index_fill(0, torch.tensor(index), 0)


@pytest.mark.backends("interpreter", "avx512", "avx2")
@pytest.mark.parametrize(
    "source",
    [
        "a // b + 1",
        "a % b + 1",
        "torch.fmod(a, b) + 1",
        "torch.div(a, b, rounding_mode='trunc') + 1",
        "(a // b)[1:5] + 1",  # The zeros are sliced away.
        "torch.where(b != 0, a // b, a)",  # The quotients are not chosen.
    ],
)
def test_zero_integer_divisor(source, backend):
    divisors = [DIVISORS, with_a_zero(0), with_a_zero(36), DIVISORS]
    assert check(source, *((INTEGERS, each) for each in divisors)).calls[3].fused_calls == 1


def test_a_write_before_the_error_happens_once():
    source = "a.add_(c * 2)\nreturn a // b + 1"
    calls = [(INTEGERS, divisors, DIVISORS) for divisors in (DIVISORS, with_a_zero(5), DIVISORS)]
    check(source, *calls, unfused=["aten::add_"])


def test_an_error_shows_the_line_at_fault():
    def function(x, y):
        doubled = x * 2
        return doubled + y

    fused = fresh(function)
    for _ in range(2):
        fused(sample(3), sample(3))
    with pytest.raises(RuntimeError, match=r"return doubled \+ y\s+~+ <--- HERE"):
        fused(sample(3), sample(4))
