"""The bound on a result whose terms are added in another order than eager's.

Against float64, it may err by twice as much as eager does, plus a few ULP of its largest value. In
a result of few elements, eager's roundings often cancel by luck. So eager's error is its worst on
the sample and on a few neighbours, which are as well conditioned but round differently.
"""

import torch

from harness.outcome import observe, tensors_in

_FEW_ULP = 4
_NEIGHBOURS = 8


def is_within_error_bound(function, make_arguments, actual, expected):
    """`actual` and `expected` are outcomes of `function(*make_arguments())`."""
    truth = observe(function, _widened(make_arguments()))
    if truth.error is not None:
        return False
    eagers_errors = _errors(expected, truth)
    generator = torch.Generator().manual_seed(0)
    for _ in range(_NEIGHBOURS + 1):
        sides = [_tensors_of(side) for side in (actual, expected, truth)]
        if all(map(_is_within, *sides, eagers_errors)):
            return True
        nearby = _nudged(make_arguments(), generator)
        nearby_truth = observe(function, _widened(nearby))
        nearby_errors = _errors(observe(function, nearby), nearby_truth)
        eagers_errors = list(map(max, eagers_errors, nearby_errors))
    return False


def _is_inexact(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def _widened(arguments):
    return tuple(
        each.to(torch.promote_types(each.dtype, torch.float64), copy=True)
        if _is_inexact(each)
        else each.clone()
        for each in arguments
    )


def _nudged(arguments, generator):
    """Each element moves by at most a few ULP."""

    def nudge(tensor):
        steps = torch.randint(-2, 3, tensor.shape, generator=generator).to(tensor.device)
        factors = 1 + steps.double() * torch.finfo(tensor.dtype).eps
        return (tensor * factors).to(tensor.dtype)

    return tuple(nudge(each) if _is_inexact(each) else each for each in arguments)


def _tensors_of(outcome):
    return outcome.inputs + tensors_in(outcome.result)


def _errors(outcome, truth):
    def error(tensor, true):
        if not _is_inexact(tensor):
            return 0.0
        gaps = (tensor - true).abs()[tensor.isfinite() & true.isfinite()]
        return gaps.max().item() if gaps.numel() else 0.0

    return list(map(error, _tensors_of(outcome), _tensors_of(truth)))


def _is_within(actual, expected, truth, eagers_error):
    if not _is_inexact(expected):
        return torch.equal(actual, expected)
    is_same = (actual == expected) | (actual.isnan() & expected.isnan())
    if is_same.all():
        return True
    is_finite = truth.isfinite() & expected.isfinite()
    if not is_finite.any():
        return False
    few_ulp = _FEW_ULP * torch.finfo(expected.dtype).eps * truth[is_finite].abs().max()
    return bool((is_same | ((actual - truth).abs() <= 2 * eagers_error + few_ulp)).all())
