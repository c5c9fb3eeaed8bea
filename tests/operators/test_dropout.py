"""Dropout that drops nothing is no operator at all. Any other is ATen's."""

import pytest

from harness import check, sample, stock

pytestmark = [pytest.mark.backends("native", "cuda"), pytest.mark.usefixtures("backend")]

KINDS = ["dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"]
NAMES = [*KINDS, *(f"{kind}_" for kind in KINDS)]


@pytest.mark.parametrize("name", NAMES)
def test_it_returns_its_argument(name):
    source = f"""
        y = a * 2
        return y, torch.{name}(y, b, c), torch.{name}(a, b, c), y + 1
    """
    x = sample(2, 3, 5)
    report = check(source, (x, 0.5, False), (x, 1.0, False), (x, 0.0, True), exact=True)
    assert [(call.fused_calls, call.plans) for call in report.calls] == [(1, 1), (1, 0), (1, 0)]


@pytest.mark.parametrize("name", NAMES)
def test_training_draws_eagers_numbers(name):
    x = sample(4, 6, 5)
    calls = [(x, 0.5, False), (x, 0.5, True), (x, 1.0, True), (x, 0.25, False)]
    report = check(f"torch.{name}(a * 2, b, c) + 1", *calls, unfused=[f"aten::{name}"])
    assert [call.kernel_launches for call in report.calls] == [1, 2, 2, 1]


@pytest.mark.parametrize("probability", [-0.1, 1.5, float("nan")])
def test_a_bad_probability_raises_even_in_inference(probability):
    x = sample(5)
    check("torch.dropout(a * 2, b, False) + 1", (x, 0.5), (x, probability))
    check("F.dropout(a * 2, b, False) + 1", (x, 0.5), (x, probability))


def test_a_write_goes_through_it():
    source = """
        y = a * 2
        z = torch.dropout(y, b, False).relu_()
        return y + z
    """
    check(source, (sample(37), 0.5), reference=stock(source), exact=True)
