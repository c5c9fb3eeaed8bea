"""Views, and operators that move one tensor's elements: values, strides and aliasing."""

import pytest
import torch
from view_checks import (
    LAYOUTS_WITH_CHANNELS_LAST,
    check_exactly,
    eager_raises,
    in_every_role,
    laid_out,
)

from harness import ALL_DTYPES, check, sample

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(deprecated|Truncating the start)"),
    pytest.mark.backends("interpreter", "cuda"),
    pytest.mark.usefixtures("backend"),
]

VIEWS = [
    "torch.ops.aten.alias(x)",
    "x.detach()",
    "torch.ops.aten.lift_fresh(x)",
    "x.permute(2, 0, -1, 1)",
    "x.transpose(0, -1)",
    "x.swapaxes(1, 2).swapdims(0, 1)",
    "x[0, 0].t()",
    "x.mT",
    "x.T",
    "x.movedim(0, -1)",
    "x.moveaxis([3, 0], [1, 2])",
    "x.squeeze()",
    "x.squeeze(-1)",
    "x.squeeze([0, 2])",
    "x.unsqueeze(0).unsqueeze(-1).unsqueeze(2)",
    "x.expand(2, 1, -1, -1, -1, -1)",
    "x[:, :1].expand_as(x)",
    "x[..., None].broadcast_to(x.size(0), -1, -1, -1, 3)",
    "x.view(-1)",
    "x.view(x.size(0), 1, -1, 2)",
    "x.view_as(x)",
    "x.reshape(-1)",
    "x.reshape(2, -1, 1)",
    "x.reshape(-1, x.size(-1))",
    "x.reshape_as(x.transpose(0, -1))",
    "x.ravel()",
    "x.flatten()",
    "x.flatten(1, 2)",
    "x.flatten(-1)",
    "x.unflatten(1, [2, -1])",
    "x[1:]",
    "x[:, -3:, :100, 1:-1:2]",
    "x[..., 5:2]",
    "x[..., -100::3]",
    "x[..., x.size(-1) // 2 :]",
    "x[1, :, -1]",
    "x.narrow(-1, -3, 2)",
    "x.narrow(0, x.size(0), 0)",
    "x.diagonal()",
    "x.diagonal(1, -1, 1)",
    "x.diagonal(-2, 1, 3)",
    "x.diagonal(9)",
    "x.unfold(-1, 3, 2)",
    "x.unfold(0, 1, 1)",
    "x.as_strided([2, 3], [1, 2])",
]

SPLITS = [
    "x.chunk(2, -1)",
    "x.chunk(4, 1)",
    "x.unsafe_chunk(3)",
    "x.split(4, -1)",
    "x.split([1, 0, x.size(1) - 1], 1)",
    "x.split_with_sizes([x.size(-1) - 2, 2], -1)",
    "x.tensor_split(4, -1)",
    "x.tensor_split([3, 1, -1], -1)",
    "x.unsqueeze(0).unbind()",
    "x.unbind(-1)",
    "torch.broadcast_tensors(x, x[..., :1])",
    "torch.meshgrid(x[0, 0, 0], x[0, 0, 0, 0], x[0, :, 0, 0], indexing='xy')",
    "torch.meshgrid(x[0, 0, 0], x[0, :, 0, 0], indexing='ij')",
    "torch.split_copy(x, 4, -1)",
    "torch.unbind_copy(x, -1)",
]

COPIES = [
    "x.flip([0, -1])",
    "x.roll(2, -1)",
    "x.roll([-1, 4], [1, 2])",
    "x.roll(5)",
    "x.repeat(2, 1, 2, 1, 3)",
    "x.tile([2])",
    "x.tril()",
    "x.triu(-1)",
    "x.tril(9223372036854775807 // 4)",
    "torch.pixel_shuffle(x, 2)",
    "x.clone(memory_format=torch.contiguous_format)",
    "x.clone(memory_format=torch.channels_last)",
    "x.contiguous()",
    "x.contiguous(memory_format=torch.channels_last)",
    "x.contiguous(memory_format=torch.channels_last_3d)",
    "x.to(torch.float32)",
    "x.to(torch.float32, copy=True)",
    "x.to(torch.float32, memory_format=torch.channels_last)",
    "x.to(torch.float32, memory_format=torch.contiguous_format)",
    "x.to(x.device, torch.float64)",
    "x.type_as(x)",
    "torch.ops.aten._to_copy(x, dtype=torch.int32)",
    "torch.zeros_like(x)",
    "torch.ones_like(x, dtype=torch.int8, memory_format=torch.channels_last)",
    "torch.view_copy(x, [-1])",
    "torch.transpose_copy(x, 0, -1)",
    "torch.expand_copy(x, [2, -1, -1, -1, -1])",
    "torch.slice_copy(x, 1, 1)",
    "torch.narrow_copy(x, 1, 1, 2)",
    "torch.diagonal_copy(x)",
    "torch.detach_copy(x)",
    "torch.cat([x, x[:, 1:]], 1)",
    "torch.stack([x, x + 1], 1)",
    "torch.stack([x, x + 1], -1)",
]

SOURCES = {text: in_every_role(text, is_list=text in SPLITS) for text in VIEWS + SPLITS + COPIES}

GROWING_SHAPES = [(2, 4, 3, 6), (3, 4, 3, 6), (2, 8, 5, 7), (4, 4, 2, 4)]
DEGENERATE_SHAPES = [(2, 4, 1, 1), (1, 4, 1, 6), (3, 1, 2, 4), (2, 0, 3, 4), (0, 4, 2, 3), (5,), ()]


@pytest.mark.parametrize("expression", SOURCES)
def test_layouts_with_static_and_symbolic_sizes(expression):
    assert expression.endswith("3d)") or not eager_raises(
        SOURCES[expression], (sample(*GROWING_SHAPES[0]),)
    )
    for layout in LAYOUTS_WITH_CHANNELS_LAST:
        calls = [(laid_out(layout, *shape),) for shape in GROWING_SHAPES]
        check_exactly(SOURCES[expression], *calls)


@pytest.mark.parametrize("expression", SOURCES)
def test_degenerate_sizes(expression):
    for shape in DEGENERATE_SHAPES:
        if expression == "x.mT" and not shape:
            continue  # Deprecated, so it is left to ATen, which warns.
        for layout in ("contiguous", "channels_last", "every_other"):
            check_exactly(SOURCES[expression], (laid_out(layout, *shape),), must_fuse=False)


@pytest.mark.parametrize("layout", LAYOUTS_WITH_CHANNELS_LAST)
def test_pixel_unshuffle(layout):
    shapes = [(2, 3, 4, 6), (2, 3, 2, 2), (1, 1, 6, 4), (3, 4, 2), (2, 3, 5, 4)]
    calls = [(laid_out(layout, *shape),) for shape in shapes]
    check_exactly(in_every_role("torch.pixel_unshuffle(x, 2)"), *calls)


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_every_dtype(dtype):
    source = "a.t()[1:].flip(0).roll(1, 1).repeat(1, 2).reshape(3, -1).triu().t().contiguous()"
    check_exactly(source, (sample(3, 5, dtype=dtype),))


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_view_as_another_dtype(dtype):
    # TorchScript cannot call `view(dtype)`, only its copying form.
    # Every byte is 0 or 1, which is a valid bool and never makes a NaN.
    raw = sample(3, 32, dtype=torch.bool).view(torch.uint8)
    for target in ALL_DTYPES:
        whole = raw.view(dtype)
        calls = [(whole,), (whole[1:],), (whole[:, 1:],), (whole.t(),), (whole[0, 0],)]
        check_exactly(in_every_role(f"torch.view_copy(x, dtype={target})"), *calls)


def test_view_as_another_dtype_keeps_high_bits():
    for target in (torch.int8, torch.uint8, torch.int64):
        check_exactly(
            f"torch.view_copy(-a, dtype={target}) + 1", (sample(3, 8, dtype=torch.int16),)
        )


@pytest.mark.parametrize(
    "statement",
    [
        "x.squeeze_(1)",
        "x.unsqueeze_(-1)",
        "x.transpose_(0, 2)",
        "x.squeeze_().t_()",
        "x.as_strided_([2, 2], [1, 3], 1)",
        "x.detach_()",
        "x.tril_()",
        "x.triu_(1)",
    ],
)
def test_in_place_on_an_intermediate(statement):
    source = f"x = a * 2\nearlier = x[1]\n{statement}\nreturn x, x + 1, earlier + 1"
    check_exactly(source, *[(sample(rows, 1, 5),) for rows in (3, 4, 6)])


@pytest.mark.parametrize(
    "expression",
    [
        "x.permute(0, 0)",
        "x.permute(0)",
        "x.transpose(0, 2)",
        "x[None].t()",
        "x.movedim([0, 1], [1])",
        "x.squeeze([0, -2])",
        "x.unsqueeze(3)",
        "x.expand(3)",
        "x.expand(4, 4)",
        "x.expand(-1, 3, 4)",
        "x[:1].expand(-2, 4)",
        "x.view(5, -1)",
        "x.view(-1, -1)",
        "x.view(-2, -6)",
        "x[:0].view(0, -1)",
        "x.t().view(12)",
        "x.flatten(1, 0)",
        "x.unflatten(1, [3, -1])",
        "x[3]",
        "x[-4]",
        "x[::0]",
        "x.narrow(0, 2, 2)",
        "x.narrow(0, -4, 1)",
        "x.narrow(0, 0, -1)",
        "x.chunk(0)",
        "x.split(0)",
        "x.split([1, 1])",
        "x.split([4, -1])",
        "x.diagonal(0, 1, -1)",
        "x.unfold(0, 4, 1)",
        "x.unfold(0, 2, 0)",
        "x.as_strided([4, 4], [4, 1])",
        "x.as_strided([2], [-1], 3)",
        "x.flip([0, 0])",
        "x.roll([1, 2], [0])",
        "x.repeat(2)",
        "x.repeat(-1, 1)",
        "x[0].tril()",
        "torch.pixel_shuffle(x, 2)",
        "torch.pixel_shuffle(x[None], 0)",
        "x[0].detach_()",
        "x.contiguous(memory_format=torch.channels_last)",
    ],
)
def test_raises_what_eager_raises(expression):
    source = f"x = a * 2\nreturn {expression}"
    assert eager_raises(source, (sample(3, 4),))
    check_exactly(source, (sample(3, 4),))


def test_as_strided_with_an_offset():
    windows = [(sample(40)[start : start + 20], start + 1) for start in (0, 3, 7)]
    check_exactly("y = a.as_strided([3, 2], [5, 2], b)\nreturn y, y + 1", *windows)


def test_as_strided_may_reach_the_rest_of_the_storage():
    source = "a.as_strided([30], [1], 0) + 1"
    check(source, (sample(40)[5:9],), unfused=["aten::as_strided"], must_fuse=False)


@pytest.mark.parametrize(
    "expression",
    [
        "x[:, b:]",
        "x[:, :b]",
        "x[:, 1 : b : abs(b) + 1]",
        "x[:, b]",
        "x.narrow(1, b, 2)",
        "x.diagonal(b)",
        "x.unfold(1, b, 2)",
        "x.roll(b, 1)",
        "x.tril(b)",
        "x.repeat(b, 1)",
        "x[:1].expand(b, -1)",
        "x.reshape(b, -1)",
        "x.transpose(b, 0)",
        "x.split(b, 1)[-1]",
        "x.chunk(b, 1)[-1]",
    ],
)
def test_int_argument_changes(expression):
    values = (2, 3, 4, 1, 0, -1, -2, 6, -6, 7, -9)
    check_exactly(in_every_role(expression), *[(sample(4, 6), value) for value in values])


def test_slice_bounds_at_the_limits_of_int64():
    bounds = [(1, 3), (2, 5), (0, 2**63 - 1), (-(2**63), 4), (2**63 - 1, -(2**63))]
    source = in_every_role("x[b:c]")
    check_exactly(source, *[(sample(7), *pair) for pair in bounds])
    for pair in bounds:
        check_exactly(source, (sample(7), *pair))


@pytest.mark.parametrize(
    "expression",
    [
        "x[:, :20] * 2",
        "x[:, -20:] * 2",
        "x[1:] - x[:-1]",
        "x.repeat(1, 2)[:, ::3] * 2",
        "x.t().reshape(-1) * 2",
        "x.view(x.size(0), -1, 2).transpose(0, 1).clone(memory_format=torch.contiguous_format)",
        "torch.cat([-x[:, x.size(1) // 2 :], x[:, : x.size(1) // 2]], -1) * x",
        "x.chunk(2, 1)[0] * x.chunk(2, 1)[1]",
        "torch.stack([x, x * 2], 1).flatten(1)",
        "x.repeat(2, 3).flip(1).roll(1, 0)",
        "x.diagonal() * 2",
        "x.unfold(1, 2, 2) * 2",
        "x + torch.arange(x.size(1), device=x.device)",
        "x.tril() + torch.eye(x.size(0), x.size(1), device=x.device)",
    ],
)
@pytest.mark.front_ends("torchscript")
def test_one_plan_serves_all_sizes(expression):
    shapes = [(3, 6), (4, 8), (5, 10), (2, 2), (2, 30), (31, 2), (20, 20), (7, 22), (6, 4)]
    report = check_exactly(f"x = a + 1\nreturn {expression}", *[(sample(*s),) for s in shapes])
    assert sum(call.kernels_compiled for call in report.calls[3:]) == 0
