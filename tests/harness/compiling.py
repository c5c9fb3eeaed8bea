"""`check_compiled`: through `torch.compile`, the same as `aot_eager` gives for the same graphs."""

import dataclasses
import warnings

import torch

from harness import backends
from harness.arguments import describe, make_arguments
from harness.outcome import Comparison, observe
from harness.recording import recording
from harness.scripting import python_function

# Of a gradient's largest element. Its terms may be added in any order, and may cancel.
_GRADIENT_TOLERANCE = 1e-5


@dataclasses.dataclass
class CompiledReport:
    calls: list = dataclasses.field(default_factory=list)  # The `Activity` of each.
    errors: list = dataclasses.field(default_factory=list)  # What each raised, or None.


def check_compiled(function, *calls, dynamic=False, must_fuse=True, exact=False):
    """Asserts that successive calls behave alike under both back ends. Returns a `CompiledReport`.

    That covers what `check` does but the signs of zeros, and also the strides of gradients, the
    types of exceptions and the state of the CPU's generator. `function` is a Python function or
    source text, and the other arguments are as for `check` and `torch.compile`.
    """
    from fusewire._compile.effects import keeping_linalg_checks  # It loads Dynamo.

    __tracebackhide__ = True
    device = backends.current().device
    if isinstance(function, str):
        function = python_function(function, len(make_arguments(calls[0], device)))
    torch.compiler.reset()
    reference = torch.compile(function, backend="aot_eager", dynamic=dynamic)
    compiled = torch.compile(function, backend="fusewire", dynamic=dynamic)

    report = CompiledReport()
    for call in calls:
        with keeping_linalg_checks():
            expected = observe(reference, make_arguments(call, device))
        expected_state = torch.get_rng_state()
        arguments = make_arguments(call, device)
        with recording() as activity, warnings.catch_warnings():
            warnings.filterwarnings("error", "Fusewire failed")
            actual = observe(compiled, arguments)
        try:
            _compare(actual, expected, Comparison(exact, signed_zeros=False))
            assert torch.equal(torch.get_rng_state(), expected_state), "the generator's state"
        except AssertionError as error:
            raise AssertionError(f"{error}\nwith {describe(arguments)}") from actual.error
        report.calls.append(activity)
        report.errors.append(actual.error)
    if must_fuse:
        assert any(call.kernel_launches for call in report.calls), "no generated code ran"
    return report


def _compare(actual, expected, comparison):
    assert type(actual.error) is type(expected.error), f"{actual.error!r}, not {expected.error!r}"
    # Dynamo's own messages name the back end, and the addresses of objects.
    if not isinstance(expected.error, torch._dynamo.exc.TorchDynamoException):
        assert str(actual.error) == str(expected.error)
    comparison.results(*(dataclasses.replace(each, gradients=()) for each in (actual, expected)))
    comparison.inputs(actual, expected)
    for index, (got, wanted) in enumerate(zip(actual.gradients, expected.gradients, strict=True)):
        is_empty = wanted is None or wanted.numel() == 0
        largest = 0 if is_empty else wanted.nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(
            got,
            wanted,
            rtol=0,
            atol=_GRADIENT_TOLERANCE * max(largest, 1),
            equal_nan=True,
            check_stride=True,
            msg=lambda text, index=index: f"gradient {index}: {text}",
        )
