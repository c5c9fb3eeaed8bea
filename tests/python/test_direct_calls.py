"""A graph that needs none of AOTAutograd's wrappers is called without them."""

import sys

import pytest
import torch

from harness import backends, recording, sample
from harness.scripting import python_function

pytestmark = [pytest.mark.backends("native", "cuda"), pytest.mark.usefixtures("backend")]


def runs_wrappers(function, *arguments):
    torch.compiler.reset()
    compiled = torch.compile(function, backend="fusewire")
    compiled(*arguments)
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        compiled(*arguments)
    finally:
        sys.setprofile(None)
    return any(name.endswith("runtime_wrappers.py") for name in files)


def test_a_plain_graph_skips_them_and_so_does_one_from_the_cache():
    for _ in range(2):
        assert not runs_wrappers(lambda x: (x * 2).relu(), sample(4))


def test_an_input_that_is_returned_needs_none():
    assert not runs_wrappers(lambda x: (x.contiguous(), (x * 2).relu()), sample(4))


def test_a_write_to_an_input_keeps_them():
    assert runs_wrappers(lambda x: x.mul_(2).relu(), sample(4))


def describe(results, x):
    places = [each.untyped_storage().data_ptr() for each in (x, *results)]
    states = [(each.requires_grad, each is x, each._base is x) for each in results]
    return states, [places.index(each) for each in places]


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize("has_gradients_on", [False, True])
@pytest.mark.parametrize(
    "source",
    [
        "a.t()[1:], a * 2 + 1",
        "a, a.detach() * 2 + 1",
        "a.contiguous(), a.float(), a.detach() * 2 + 1",
        "a.detach(), a.detach().sin() + 1",
        "y = a.detach() * 2 + 1\nreturn y, y[0], y.t()",
        "with torch.no_grad():\n    return a * 2 + 1, a[0]",
        "with torch.autocast(a.device.type, torch.bfloat16):\n    return (a @ a.t() * 2 + 1,)",
    ],
)
def test_aliases_and_gradients_are_as_with_them(source, has_gradients_on, needs_gradient):
    x = sample(3, 4).to(backends.current().device).requires_grad_(needs_gradient)
    function = python_function(source, 1)
    torch.compiler.reset()
    with torch.set_grad_enabled(has_gradients_on), recording() as activity:
        actual, expected = (
            torch.compile(function, backend=name)(x) for name in ("fusewire", "aot_eager")
        )
    assert activity.kernel_launches > 0
    torch.testing.assert_close(actual, expected, check_stride=True)
    assert describe(actual, x) == describe(expected, x)


def test_a_custom_operator_within_no_grad_finds_gradients_off():
    @torch.library.custom_op("direct_calls::add_mode", mutates_args=())
    def add_mode(x: torch.Tensor) -> torch.Tensor:
        return x + torch.is_grad_enabled()

    add_mode.register_fake(torch.empty_like)
    function = torch.no_grad()(lambda x: add_mode(x * 2 + 1).relu())
    compiled, x = torch.compile(function, backend="fusewire"), sample(4)
    for _ in range(2):
        torch.testing.assert_close(compiled(x), function(x))
