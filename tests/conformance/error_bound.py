"""The bound on a result whose terms are added in another order than eager's.

Against float64, it may err by twice as much as eager does, plus a few ULP of its largest value. In
a result of few elements, eager's roundings often cancel by luck. So eager's error is its worst on
the sample and on a few neighbours, which are as well conditioned but round differently.
"""

import functools

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from harness.outcome import observe, tensors_in

_FEW_ULP = 4
_NEIGHBOURS = 8


def is_within_error_bound(function, make_arguments, actual, expected, neighbours=_NEIGHBOURS):
    """`actual` and `expected` are outcomes of `function(*make_arguments())`."""
    truth = _truth(function, make_arguments())
    if truth.error is not None:
        return False
    eagers_errors = _errors(expected, truth)
    generator = torch.Generator().manual_seed(0)
    for _ in range(neighbours + 1):
        sides = [_tensors_of(side) for side in (actual, expected, truth)]
        if all(map(_is_within, *sides, eagers_errors)):
            return True
        nearby = _nudged(make_arguments(), generator)
        nearby_truth = _truth(function, nearby)
        nearby_errors = _errors(observe(function, nearby), nearby_truth)
        eagers_errors = list(map(max, eagers_errors, nearby_errors))
    return False


def _is_inexact(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def _widest(dtype, precision=torch.float64):
    is_inexact = dtype.is_floating_point or dtype.is_complex
    return torch.promote_types(dtype, precision) if is_inexact else dtype


class _Widening(TorchFunctionMode):
    """For the samples that name a dtype."""

    def __init__(self, precision):
        super().__init__()
        self._widen = functools.partial(_widest, precision=precision)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(torch.dtype, self._widen, (args, kwargs or {}))
        return function(*args, **kwargs)


def _truth(function, arguments):
    """In float32 for the few samples in half precision whose options forbid float64."""
    for precision in (torch.float64, torch.float32):
        widened = tuple(each.to(_widest(each.dtype, precision), copy=True) for each in arguments)
        outcome = observe(functools.partial(_call_widened, function, precision), widened)
        if outcome.error is None:
            break
    return outcome


def _call_widened(function, precision, *tensors):
    with _Widening(precision):
        return function(*tensors)


def _nudged(arguments, generator):
    """Each element moves by at most a few ULP."""

    def nudge(tensor):
        steps = torch.randint(-2, 3, tensor.shape, generator=generator).to(tensor.device)
        factors = 1 + steps.double() * torch.finfo(tensor.dtype).eps
        return (tensor.to(_widest(tensor.dtype)) * factors).to(tensor.dtype)

    return tuple(nudge(each) if _is_inexact(each) else each for each in arguments)


def _tensors_of(outcome):
    return outcome.inputs + tensors_in(outcome.result)


def _errors(outcome, truth):
    def error(tensor, true):
        if not _is_inexact(tensor):
            return 0.0
        tensor = tensor.to(true.dtype)
        gaps = (tensor - true).abs()[tensor.isfinite() & true.isfinite()]
        return gaps.max().item() if gaps.numel() else 0.0

    return list(map(error, _tensors_of(outcome), _tensors_of(truth)))


def _is_within(actual, expected, truth, eagers_error):
    if not _is_inexact(expected):
        return torch.equal(actual, expected)
    epsilon = torch.finfo(expected.dtype).eps
    actual, expected = actual.to(truth.dtype), expected.to(truth.dtype)
    is_same = (actual == expected) | (actual.isnan() & expected.isnan())
    if is_same.all():
        return True
    is_finite = truth.isfinite() & expected.isfinite()
    if not is_finite.any():
        return False
    few_ulp = _FEW_ULP * epsilon * truth[is_finite].abs().max()
    return bool((is_same | ((actual - truth).abs() <= 2 * eagers_error + few_ulp)).all())
