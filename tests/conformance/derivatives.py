"""Runs one case's first and second derivatives in eager and in Fusewire, and compares them."""

import functools

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import fusewire
from conformance import graphs
from conformance.error_bound import is_within_error_bound
from conformance.judging import AS_STOCK, Verdict, fusion_strategy
from harness import recording
from harness.arguments import describe, make_arguments
from harness.checking import left_outside
from harness.outcome import observe

ERROR_BOUND = "a gradient's terms are rounded or added in another order"
# One rounding of a large score decides the error of attention's gradient, so that varies widely.
_NEIGHBOURS = 32


class DerivativeJudge:
    """For the cases of one entry and dtype, in one variant."""

    def __init__(self, variant, device):
        self._variant = variant
        self._device = device

    def __call__(self, case):
        tensors = tuple(self._variant.layout(tensor) for tensor in case.tensors)
        arguments = functools.partial(make_arguments, tensors, self._device, moves_tensors=False)
        function = _between_copies(case.function)
        if not tensors or observe(function, arguments()).error is not None:
            return Verdict(raises=True)
        try:
            program = self._program(function, arguments())
        except graphs.Inexpressible:
            return Verdict(unfused={"the call": "it makes no graph"})
        with fusion_strategy([("DYNAMIC" if self._variant.is_symbolic else "STATIC", 20)]):
            verdict = _judge(function, program, arguments)
        if verdict.difference:
            verdict.difference += f", in {case.settings} of {describe(tensors)}"
        return verdict

    def _program(self, function, arguments):
        if self._variant.is_traced:
            return graphs.trace(function, arguments)
        return graphs.transcribe(function, arguments, self._variant.is_symbolic)


def _between_copies(function):
    """An in-place operator cannot write to a leaf, and a view that outlives a plan is ATen's."""

    def copying(first, *others):
        return tuple(result.clone() for result in function(first.clone(), *others))

    return copying


def _judge(function, program, arguments):
    instance = program.instantiate()

    def compiled(*tensors):
        return instance(*tensors, *program.numbers)

    # Profiled without gradients, or TorchScript would keep the graph for its own autodiff.
    with torch.no_grad():
        observe(compiled, arguments())
    with recording() as forward:
        results = observe(lambda *tensors: compiled(*_as_leaves(tensors)), arguments()).result
    verdict = Verdict(kernel_launches=forward.kernel_launches, unfused=forward.refusals)
    if results is None:
        return Verdict(raises=True)  # As for an argument that may need no gradient.
    verdict.unfused |= left_outside(torch.jit.last_executed_optimized_graph())
    if verdict.unfused:
        verdict.kernel_launches = 0  # They may be only the copies.
    verdict.was_compared = forward.fused_calls > 0
    for name, order in _ORDERS.items():
        if verdict.was_compared and verdict.difference is None:
            problem = _compare(order, compiled, function, arguments, verdict)
            verdict.difference = problem and f"{name}: {problem}"
    return verdict


def _compare(order, compiled, eager, arguments, verdict):
    ours = functools.partial(order, compiled)
    problem = _difference(ours, functools.partial(order, eager), arguments, verdict)

    def unfused(*tensors):
        """A graph keeps neither a `no_grad` block nor an operator's custom derivative."""
        with fusewire.enabled(False):
            return ours(*tensors)

    if problem is not None and _difference(ours, unfused, arguments, verdict) is None:
        verdict.excuse = AS_STOCK
        return None
    return problem


def _difference(compiled, eager, arguments, verdict):
    expected = observe(eager, arguments())
    if expected.error is not None:
        return None  # Eager has no such derivative.
    actual = observe(compiled, arguments())
    if actual.error is not None:
        return f"only the fused function raised: {actual.error!r}"
    if actual.result["traits"] != expected.result["traits"]:
        return f"{actual.result['traits']} for {expected.result['traits']}"
    if lacking := expected.result["abilities"] - actual.result["abilities"]:
        return f"only in eager: {sorted(lacking)}"
    try:
        torch.testing.assert_close(
            actual.result["values"], expected.result["values"], equal_nan=True
        )
    except AssertionError as error:
        if not is_within_error_bound(eager, arguments, actual, expected, _NEIGHBOURS):
            return " ".join(str(error).split())
        verdict.excuse = ERROR_BOUND
    return None


def _as_leaves(tensors):
    return [each.detach().requires_grad_(each.is_floating_point()) for each in tensors]


def _weights_for(tensors):
    """Exact in every dtype, so that a run in float64 takes the same."""
    return [(torch.arange(y.numel()) % 7 / 4 - 0.375).view(y.shape).to(y) for y in tensors]


def _gradients(outputs, inputs, weights, **options):
    pairs = [(y, w) for y, w in zip(outputs, weights, strict=True) if y.requires_grad]
    if not pairs:
        return [None] * len(inputs)
    outputs, weights = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, inputs, weights, allow_unused=True, **options)


def _needing_gradients(tensors):
    return [each for each in tensors if each.requires_grad]


def _first_order(function, *tensors):
    leaves = _as_leaves(tensors)
    results = function(*leaves)
    gradients = _gradients(results, _needing_gradients(leaves), _weights_for(results))
    given = [each for each in gradients if each is not None]
    traits = {
        "requires_grad": [each.requires_grad for each in results],
        "has a gradient": [each is not None for each in gradients],
    }
    abilities = {f"gradient {n} is contiguous" for n, g in enumerate(given) if g.is_contiguous()}
    return {"traits": traits, "abilities": abilities, "values": given}


@sdpa_kernel(SDPBackend.MATH)  # No other kernel of attention has a second derivative.
def _second_order(function, *tensors):
    """With respect to the arguments, and to the gradients of the results."""
    leaves = _as_leaves(tensors)
    results = _needing_gradients(function(*leaves))
    inputs, weights = _needing_gradients(leaves), _as_leaves(_weights_for(results))
    firsts = _gradients(results, inputs, weights, create_graph=True)
    firsts = [each for each in firsts if each is not None]
    inputs += weights
    seconds = _gradients(firsts, inputs, _weights_for(firsts))
    dense = [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, seconds, strict=True)]
    abilities = {f"gradient {n} is differentiable" for n, g in enumerate(firsts) if g.requires_grad}
    values = [*(each.detach() for each in firsts), *dense]
    return {"traits": {"gradients": len(firsts)}, "abilities": abilities, "values": values}


_ORDERS = {"first derivative": _first_order, "second derivative": _second_order}
