"""Dynamic shapes, and inputs that a program was not exported for."""

import pytest
import torch
from exporting import check, compare, edited, load, save
from torch.export import Dim

from harness import sample

pytestmark = pytest.mark.backends("native", "cuda")


def test_sizes_in_arithmetic_stay_in_one_plan(backend):
    def function(x, shift):
        rows, columns = x.shape
        y = (x + shift).reshape(rows * columns)[: rows * columns - 1] * (rows / columns)
        return y + torch.arange(rows * columns - 1) % rows, -rows // 2, rows**2

    shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, Dim.DYNAMIC)
    model = check(function, sample(5, 6), 4, dynamic_shapes=shapes, others=[(sample(9, 7), 3)])
    compare(model, function, sample(11, 13), 8)
    activity = compare(model, function, sample(17, 19), 0)
    assert (activity.plans, activity.kernel_launches) == (0, 1)


@pytest.mark.parametrize("decomposed", [False, True])
def test_sizes_that_depend_on_the_data(backend, decomposed):
    def function(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 5)
        return x[x > 0].exp() * 2, torch.ones(n) * x.max().item() + 1

    args = (sample(9), torch.tensor(3))
    model = check(function, *args, decomposed=decomposed, others=[(-sample(9), torch.tensor(5))])
    with pytest.raises(RuntimeError, match="Runtime assertion failed"):
        model(sample(9).to(backend.device), torch.tensor(6, device=backend.device))


def test_an_assertion_on_sizes_does_not_end_a_plan():
    def function(x):
        y = x.sin() + 1
        torch._check(x.shape[0] % 2 == 0)
        return y.cos() * 2

    options = {
        "dynamic_shapes": ({0: Dim.AUTO},),
        "prefer_deferred_runtime_asserts_over_guards": True,
    }
    model = load(save(function, (sample(4),), **options))
    assert compare(model, function, sample(4)).kernel_launches == 1
    with pytest.raises(RuntimeError, match="Runtime assertion failed"):
        model(sample(5))


@pytest.mark.parametrize("decomposed", [False, True])
def test_an_input_with_other_strides_than_the_example(backend, decomposed):
    def function(x):
        return (x.sin().contiguous().view(-1) + x.reshape(-1)).cos()

    check(function, sample(4, 6), decomposed=decomposed, others=[(sample(6, 4).t(),)])


def related(x, others, gain):
    return x.sum() * gain + others["same"].sum() + others["odd"].sum() + others["even"].sum()


@pytest.fixture(scope="module")
def related_file():
    rows, half = Dim("rows", min=4, max=9), Dim("half", max=20)
    shapes = ({0: rows}, {"same": {0: rows}, "odd": {0: 2 * rows + 1}, "even": {0: 2 * half}}, None)
    others = {"same": sample(5), "odd": sample(11), "even": sample(6)}
    return save(related, (sample(5, 3), others, 2.0), dynamic_shapes=shapes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": sample(6, 4)}, r"x.shape\[1\] is 4, but the program takes only 3"),
        ({"x": sample(3, 3)}, r"x.shape\[0\] is 3, but the program takes at least 4"),
        ({"x": sample(10, 3)}, r"x.shape\[0\] is 10, but the program takes at most 9"),
        ({"x": sample(6)}, r"x has shape \[6\], but the program takes 2 dimensions"),
        ({"x": sample(6, 3).double()}, "x has dtype float64, but the program takes float32"),
        ({"same": sample(5)}, r"others\['same'\].shape\[0\] is 5, .* 6 when x.shape\[0\] is 6"),
        ({"odd": sample(11)}, r"others\['odd'\].shape\[0\] is 11, but the program takes 13"),
        ({"even": sample(7)}, r"others\['even'\].shape\[0\] is 7, .* a multiple of 2"),
        ({"even": sample(42)}, r"others\['even'\].shape\[0\] is 42, .* at most 40"),
        ({"gain": 3.0}, "gain is 3., but the program was exported for 2."),
        ({"gain": None}, "gain is None"),
    ],
)
def test_an_input_that_breaks_the_declared_shapes_is_named(related_file, change, cause):
    def arguments(x, gain, **others):
        return x, others, gain

    valid = {
        "x": sample(6, 3),
        "gain": 2.0,
        "same": sample(6),
        "odd": sample(13),
        "even": sample(8),
    }
    model = load(related_file)
    compare(model, related, *arguments(**valid))
    with pytest.raises(ValueError, match=cause):
        model(*arguments(**valid | change))


def branches(x, *rest, **named):
    y = x * 2 + 1
    y = y.sin() if x.shape[0] > rest[0][1].shape[0] else y.cos()
    return y + 1 if named["z"].shape[0] % 3 == 0 else y - 1


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.filterwarnings("error:The condition")
@pytest.mark.skipif(torch.__version__ < "2.14", reason="it cannot export such arguments")
def test_a_branch_that_tracing_took_is_guarded(strict):
    any_size = {0: Dim.AUTO}
    args, kwargs = (sample(8), [sample(2), sample(4)]), {"z": sample(6)}
    shapes = torch.export.ShapesCollection()
    for tensor in (args[0], args[1][1], kwargs["z"]):
        shapes[tensor] = any_size

    class Module(torch.nn.Module):
        def forward(self, x, *rest, **named):
            return branches(x, *rest, **named)

    shapes = shapes.dynamic_shapes(Module(), args, kwargs)
    model = load(save(Module(), args, kwargs, dynamic_shapes=shapes, strict=strict))
    compare(model, branches, sample(7), [sample(2), sample(6)], z=sample(9))
    with pytest.raises(ValueError, match=r"x.shape\[0\] is 5 and rest_0\[1\].shape\[0\] is 6"):
        model(sample(5), [sample(2), sample(6)], z=sample(9))
    with pytest.raises(ValueError, match=r"z.shape\[0\] is 8, but the program was exported for"):
        model(sample(7), [sample(2), sample(6)], z=sample(8))


def test_a_guard_that_cannot_be_read_gives_a_warning(related_file):
    guards = ["__import__('os').getpid() == 0", "L['nobody'].size()[0] == 1"]
    with pytest.warns(UserWarning, match="The condition .* is not checked") as caught:
        load(edited(related_file, lambda program: program.update(guards_code=guards)))
    assert len(caught) == 2
