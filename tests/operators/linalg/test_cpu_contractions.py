"""The CPU's register tiles. The interpreter checks the bounds of every access."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F
from reduction_checks import check_accuracy
from torch import nn

import harness
from harness import recording, sample, whole_numbers, whole_operands
from harness.scripting import loaded_frozen

pytestmark = pytest.mark.backends("interpreter", "avx2", "avx512")
compiled_only = pytest.mark.backends("avx2", "avx512")

check = functools.partial(harness.check, exact=True, signed_zeros=False)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "sizes",
    [
        (1, 67, 90),
        (3, 1100, 17),
        (7, 300, 5),
        (13, 40, 131),
        (37, 131, 50),
        (90, 70, 2),
        (16, 272, 60),
    ],
    ids=str,
)
def test_products_that_fill_no_tile(backend, sizes, dtype):
    m, k, n = sizes
    a, b, c = whole_operands((m, k), (n, k), (n,), dtype=dtype)
    for source in "F.linear(a, b, c).relu()", "torch.addmm(c, a.t().contiguous().t(), b.t()) * 2":
        check(source, (a, b, c))
    check("(a @ b + c).relu()", (a, b.t().contiguous(), c))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "sizes", [(1, 67, 259), (3, 131, 290), (4, 6, 4133), (5, 125, 263)], ids=str
)
def test_a_few_rows_stream_large_weights(backend, sizes, dtype):
    m, k, n = sizes
    a, b, c = whole_operands((m, k), (n, k), (n,), dtype=dtype)
    for weights in b, b.t().contiguous().t():
        check("F.linear(a, b, c).relu()", (a, weights, c))


@compiled_only
@pytest.mark.parametrize("lay_out", [torch.clone, lambda b: b.mT.contiguous().mT])
def test_streamed_weights_may_change_their_sizes(backend, lay_out):
    sizes = [(3, 130, 300), (2, 257, 141), (5, 3, 9), (2, 70, 5001)]
    calls = [whole_operands((batch, 2, k), (batch, k, n)) for batch, k, n in sizes]
    check("(a @ b).relu()", *[(a, lay_out(b)) for a, b in calls])


@compiled_only
@pytest.mark.parametrize(
    "sizes",
    [(20, 2500, 150), (700, 1100, 130), (1300, 40, 300), (32, 2200, 420), (48, 520, 1000)],
    ids=str,
)
def test_products_of_several_blocks_and_chunks(backend, sizes):
    m, k, n = sizes
    a, b, c, d = whole_operands((m, k), (n, k), (n,), (m, n))
    for weights in b, b.t().contiguous().t():
        assert (
            check("F.linear(a, b, c).relu() + d", (a, weights, c, d)).calls[0].kernel_launches <= 2
        )


@pytest.mark.parametrize("rows", [2, 5, 32])
def test_a_few_columns_times_a_vector(backend, rows):
    calls = [whole_operands((2, k, rows), (2, k, 1)) for k in (1100, 40, 2333)]
    check("(a.mT @ b).relu()", *calls)


def test_every_size_may_change(backend):
    sizes = [(20, 30, 40), (21, 31, 41), (47, 140, 33), (19, 17, 130), (64, 32, 64)]
    for source, order in ("F.linear(a, b).relu()", -1), ("(a @ b).relu()", 1):
        calls = [whole_operands((m, k), (k, n)[::order]) for m, k, n in sizes]
        assert check(source, *calls).calls[-1].plans == 0


@compiled_only
def test_changing_batches_need_few_plans(backend):
    model = nn.Sequential(
        nn.Linear(40, 144), nn.ReLU(), nn.Linear(144, 72), nn.ELU(), nn.Linear(72, 10)
    )
    compiled = loaded_frozen(model)
    with torch.no_grad(), recording() as activity:
        for rows in range(200, 1, -1):
            x = sample(rows, 40)
            torch.testing.assert_close(compiled(x), model(x))
    assert activity.plans <= 6
    assert (activity.fused_calls, activity.library_calls) == (198, 0)


@pytest.mark.parametrize("rows", [1, 4, 30])
@pytest.mark.parametrize(
    "weights",
    [
        "b.float() * c[:, :1]",
        "(b.view(40, 4, 32).float() * c[:, :, None]).view(40, 128)",
        "((b[:, :64, None] >> torch.arange(0, 8, 4).to(b.dtype)) & 15).view(40, 128) * c[:, :1]",
        "(torch.stack([b[:, :64] & 15, b[:, :64] >> 4], 2).view(40, 4, 32) * c[:, :, None])"
        ".flatten(1)",
    ],
    ids=["int8", "int8 groups", "int4", "int4 groups"],
)
def test_quantised_weights_are_widened_in_registers(backend, weights, rows):
    integers = (whole_numbers(40, 128) * 21).to(torch.int8)
    call = whole_numbers(rows, 128), integers, whole_numbers(40, 4, seed=1)
    assert check(f"F.linear(a, {weights}).relu()", call).calls[0].kernel_launches == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_weights_are_widened_in_registers(backend, dtype):
    for rows in 1, 5, 30:
        a, b = whole_numbers(rows, 150), whole_numbers(50, 150).to(dtype)
        assert check("F.linear(a, b.float()).relu()", (a, b)).calls[0].kernel_launches == 1


def test_an_activation_is_computed_once(backend):
    report = check("F.linear(a.relu() + 1, b)", whole_operands((1, 300), (200, 300)))
    assert report.calls[0].kernel_launches == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("F.conv1d(a, b, c, 2, 3, 2)", [(2, 19, 23), (21, 19, 3), (21,)]),
        ("F.conv1d(a, b, c, 1, 3)", [(1, 17, 40), (1, 17, 7), (1,)]),
        ("F.conv2d(a, b, c, 2, 3)", [(1, 3, 15, 12), (20, 3, 7, 7), (20,)]),
        ("F.conv2d(a, b, c, 4)", [(2, 3, 13, 17), (70, 3, 4, 4), (70,)]),
        ("F.conv2d(a, b, c, [1, 2], [1, 0], [2, 1])", [(1, 150, 5, 6), (9, 150, 2, 3), (9,)]),
        ("F.conv2d(a, b, c, 1, 1, 1, 2)", [(1, 10, 5, 6), (66, 5, 3, 3), (66,)]),
        ("F.conv2d(a, b, c, 1, 1)", [(2, 20, 6, 19), (3, 20, 3, 3), (3,)]),
        ("F.conv3d(a, b, c, 1, 1)", [(1, 5, 3, 4, 5), (17, 5, 3, 2, 3), (17,)]),
        ("F.conv_transpose1d(a, b, c, 4, 2)", [(2, 18, 9), (18, 10, 8), (10,)]),
        ("F.conv_transpose2d(a, b, c, 1, [0, 3], 0, 1, 2)", [(1, 6, 5, 7), (6, 18, 3, 2), (18,)]),
        ("F.conv_transpose2d(a, b, c, 2, 1, 1)", [(2, 9, 5, 6), (9, 3, 3, 3), (3,)]),
        ("F.conv_transpose2d(a, b, c, 3, 0, 2, 2)", [(1, 8, 3, 4), (8, 9, 2, 2), (18,)]),
        ("F.conv_transpose3d(a, b, c, 2, 1)", [(1, 4, 2, 3, 4), (4, 9, 4, 3, 3), (9,)]),
    ],
)
def test_convolutions(backend, source, shapes, dtype):
    a, b, c = whole_operands(*shapes, dtype=dtype)
    longer = torch.cat([a, a], -1), torch.cat([a, a, a]).narrow(-1, 0, a.size(-1) - 1)
    check(f"{source}.relu()", (a, b, c), *[(each, b, c) for each in longer])
    if a.dim() == 4:
        check(f"{source}.relu()", (channels_last(a), channels_last(b), c))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("F.conv1d(a, b, c, 1, 15)", [(2, 1, 70), (1, 1, 31), (1,)]),
        ("F.conv1d(a, b, c, 1, 1, 3)", [(3, 2, 50), (37, 2, 3), (37,)]),
        ("F.conv1d(a, b, c, 5, 2)", [(2, 1, 200), (41, 1, 10), (41,)]),
        ("F.conv2d(a, b, c)", [(2, 9, 3, 32), (20, 9, 1, 1), (20,)]),
        ("F.conv2d(a, b, c, [2, 1], [1, 2], [2, 1])", [(2, 3, 7, 19), (17, 3, 2, 5), (17,)]),
        ("F.conv2d(a, b, c, 1, 3)", [(1, 5, 2, 21), (1, 5, 7, 7), (1,)]),
        ("F.conv2d(a, b, c, 1, 1)", [(1, 1, 1, 17), (3, 1, 1, 1), (3,)]),
        ("F.conv3d(a, b, c, 1, 1)", [(2, 2, 3, 2, 18), (9, 2, 3, 2, 3), (9,)]),
    ],
)
def test_a_convolution_of_few_terms_or_channels_gives_planes(backend, source, shapes, dtype):
    a, b, c = whole_operands(*shapes, dtype=dtype)
    longer = torch.cat([a, a], -1), torch.cat([a, a, a]).narrow(-1, 0, a.size(-1) - 9)
    report = check(f"{source}.relu()", (a, b, c), *[(each, b, c) for each in longer])
    if dtype != torch.float16:  # The other pads. None turns the result.
        assert report.calls[0].kernel_launches <= 2
    if a.dim() == 4:
        check(f"{source}.relu()", (channels_last(a), channels_last(b), c))


@pytest.mark.parametrize("stride", [2, [1, 3]], ids=str)
def test_a_strided_convolution_to_few_channels(backend, stride):
    shapes = [[(2, 40, 9, width), (3, 40, 3, 3), (3,)] for width in (1, 20, 37)]
    check(f"F.conv2d(a, b, c, {stride}, 1)", *[whole_operands(*each) for each in shapes])


@pytest.mark.parametrize("image", [(1, 21), (6, 1), (1, 1)], ids=str)
@pytest.mark.parametrize("arguments", ["1, 1", "2, 1", "1, 2, 2", "3, 2", "3, 3, 2", "1, 1, 1, 2"])
def test_taps_that_reach_only_padding(backend, image, arguments):
    channels = 10 if arguments == "1, 1, 1, 2" else 20
    a, b, c = whole_operands((3, 20, *image), (64, channels, 3, 3), (64,))
    check(f"F.conv2d(a, b, c, {arguments}).relu()", (a, b, c), (torch.cat([a, a]), b, c))


# Large enough for Winograd's algorithm: the images, the channels of the result, and the padding.
WINOGRAD = [
    ((1, 64, 28, 28), 64, 1),
    ((2, 35, 31, 45), 70, 0),
    ((3, 128, 13, 6), 100, [2, 1]),
    ((1, 16, 120, 66), 24, 1),
    ((8, 256, 7, 7), 256, 1),
]


@compiled_only
@pytest.mark.parametrize(("sizes", "channels", "padding"), WINOGRAD, ids=str)
@pytest.mark.parametrize("lay_out", [torch.Tensor.contiguous, channels_last])
def test_winograds_algorithm_keeps_the_bound(backend, sizes, channels, padding, lay_out, capfd):
    images, weights = lay_out(sample(*sizes)), sample(channels, sizes[1], 3, 3, seed=1)
    source = f"F.conv2d(a, b, None, 1, {padding})"
    with harness.environment(FUSEWIRE_DUMP="passes"):
        for call in (images, weights), (images.relu(), weights), (images.abs(), weights.abs()):
            check_accuracy([source], call)
    assert "Winograd" in capfd.readouterr().err


@compiled_only
@pytest.mark.parametrize("value", [math.nan, math.inf, 3e38])
def test_winograds_algorithm_spreads_no_infinity(backend, value):
    model = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU())
    compiled = loaded_frozen(model)
    usual, spoilt = sample(2, 64, 20, 20), sample(2, 64, 20, 20)
    spoilt[1, 5, 9:11, 9] = value
    with torch.no_grad():
        for images in usual, usual, spoilt, usual:
            with recording() as activity:
                actual = compiled(images)
            torch.testing.assert_close(actual, model(images), equal_nan=True)
    assert (activity.fused_calls, activity.fallback_calls) == (1, 0)


@compiled_only
@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (5, 2)])
@pytest.mark.parametrize("ends", ["before", "after", "both"])
def test_a_chain_runs_band_by_band(backend, taps, stride, ends, capfd):
    source = f"""
        x = {"a" if ends == "after" else "F.relu6(F.conv2d(a, b))"}
        x = F.conv2d(x, c, None, {stride}, {taps // 2}, 1, 72).relu()
        return {"x" if ends == "before" else f"F.conv2d(x, d) + a[:, :20, ::{stride}, ::{stride}]"}
    """
    channels = 72 if ends == "after" else 24
    weights = whole_operands((72, channels, 1, 1), (72, 1, taps, taps), (20, 72, 1, 1))
    calls = [(channels_last(whole_numbers(n, channels, 240, 33)), *weights) for n in (9, 10, 11)]
    with harness.threads(2), harness.environment(FUSEWIRE_DUMP="passes"):
        check(source, *calls)
    assert "cpu_chain takes" in capfd.readouterr().err


@compiled_only
def test_no_bit_depends_on_the_threads(backend):
    def layers(images, filters, weights):
        x = F.conv2d(F.conv2d(images, filters, padding=1), filters, stride=2)
        x = F.linear(x.flatten(2).mT, weights)
        heads = x.view(2, -1, 5, 60).transpose(1, 2)
        attended = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return attended, x[0, :32] @ x[1].t(), F.linear(x[0, :2], x[1]), x[0].t() @ x[1]

    call = sample(2, 64, 30, 30), sample(64, 64, 3, 3) / 24, sample(300, 64) / 8
    results = []
    for count in 1, 2, 3, 16:
        with harness.threads(count):
            compiled = torch.jit.trace(layers, call, check_trace=False)
            compiled(*call)
            with recording() as activity:
                results.append(compiled(*call))
        assert (activity.fused_calls, activity.library_calls) == (1, 0)
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


@pytest.mark.backends("native")
def test_a_lone_product_is_compiled(backend):
    check("a @ b", whole_operands((40, 50), (50, 60)), min_group_size=None)


@pytest.mark.backends("native")
def test_a_check_that_fails_within_a_team_raises_eagers_error(backend):
    source = "(a @ b).relu() @ b @ b @ b.index_select(1, (a @ b @ b)[0].long() * 0 + c)"
    a, b = whole_operands((200, 200), (200, 200))
    with harness.threads(3):
        check(
            source, (a, b.sign() / 64, torch.tensor([1])), (a, b, torch.tensor([200])), exact=False
        )


@compiled_only
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int16, torch.int8], ids=str)
def test_a_last_vector_of_one_narrow_element(backend, dtype):
    a, b = whole_operands((40, 33), (257, 33))
    check("(a @ b.t()).to(c.dtype)", (a, b, torch.zeros(1, dtype=dtype)))


@pytest.mark.backends("native")
def test_many_taps_are_not_stored(backend):
    """Tap by tap, there would be a kernel that adds them up."""
    images, filters = whole_operands((1, 3000, 16), (1, 16, 300))
    report = check("F.conv1d(a.transpose(1, 2), b).relu()", (images, filters))
    assert report.calls[0].kernel_launches == 2  # The other packs the weights.
