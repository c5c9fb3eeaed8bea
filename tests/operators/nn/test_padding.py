import pytest
import torch
from reduction_checks import compiled_sweep, sweep
from view_checks import channels_last
from window_checks import IMAGE_LAYOUTS, check_accepted_or_not, check_rejected, together

from harness import ALL_DTYPES, check, edge_values, sample

MODES = ["constant", "reflect", "replicate", "circular"]


def in_every_mode(padding):
    return together(*(f"F.pad(a, {padding}, '{mode}')" for mode in MODES))


@sweep
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("layout", IMAGE_LAYOUTS)
def test_strides(backend, rank, layout):
    padding = [1, 2, 0, 3, 2, 0][: 2 * rank]
    source = together(
        in_every_mode(padding),
        f"torch.constant_pad_nd(a, {padding}, 2)",
        f"torch._C._nn.reflection_pad{rank}d(a, {padding})",
        f"torch._C._nn.replication_pad{rank}d(a, {padding})",
    )
    for leading in [(2, 3), (2, 1), (3,)]:
        check(source, (IMAGE_LAYOUTS[layout](sample(*leading, *[5, 4, 6][:rank])),), exact=True)


@sweep
@pytest.mark.parametrize(
    "padding", [[0, 0, 0, 0], [-1, -2, 0, -1], [-2, 3, 1, -1], [4, -2, -1, 2], [5, 5, 4, 4]]
)
def test_cropping_and_the_widest_margins(backend, padding):
    for layout in ("contiguous", "channels_last", "reversed_strides"):
        check(in_every_mode(padding), (IMAGE_LAYOUTS[layout](sample(2, 3, 5, 6)),), exact=True)


@sweep
def test_margins_beyond_the_other_edge(backend):
    for source in ["F.pad(a, [-7, 5], 'reflect')", "F.pad(a, [9, -8], 'replicate')"]:
        check(source, (sample(2, 3, 6),), exact=True)


@sweep
def test_numbers_pad_any_dimension(backend):
    source = together("F.pad(a, [0, 0, 1, 0, 0, 0, 2, 1], value=1.5)", "F.pad(a[0, 0, 0], [7, 9])")
    check(source, (channels_last(sample(2, 3, 4, 5)),), exact=True)


@sweep
@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_dtypes_and_fillers(backend, dtype):
    values = edge_values(dtype)[None]
    for mode in MODES:
        check_accepted_or_not(f"F.pad(a, [1, 1], '{mode}')", values, exact=True)
    for filler in [-0.0, 2.7, -1, 300, 1e10, float("nan"), float("-inf"), True]:
        check_accepted_or_not("torch.constant_pad_nd(a, [1, 2], b)", values, filler, exact=True)


@sweep
@pytest.mark.parametrize(
    "arguments",
    [
        "[1]",
        "[1, 1, 1, 1, 1, 1, 1, 1, 1, 1]",
        "[-7, 3]",
        "[-4, -3]",
        "[1, 1], 'reflect'",
        "[6, 0, 0, 0], 'reflect'",
        "[7, 0, 0, 0], 'circular'",
        "[1, 1, 1, 1], 'reflect', 2.0",
        "[1, 1, 1, 1], 'edge'",
    ],
)
def test_errors(backend, arguments):
    check_rejected(f"F.pad(a, {arguments})", sample(2, 3, 6, 6))


def test_replicating_what_is_cropped_away_is_left_to_aten():
    """Some versions of PyTorch raise, and others return an empty tensor."""
    source = "F.pad(a, [-3, -3, 0, 0], 'replicate')"
    check(source, (sample(2, 3, 6, 6),), unfused=["aten::pad"], must_fuse=False)


def test_cpu_autocast_widens_reflections():
    source = together("F.pad(a, [1, 1], 'reflect')", "-a")
    with torch.autocast("cpu"):
        check(source, (sample(2, 4, dtype=torch.bfloat16),), unfused=["aten::pad"])


@pytest.mark.parametrize(("layout", "channels"), [("contiguous", 2), ("channels_last", 3)])
def test_kernels_for_changing_sizes(backend, layout, channels):
    calls = [(IMAGE_LAYOUTS[layout](sample(1, channels, 4, width)),) for width in (70, 41, 4, 12)]
    check(in_every_mode([3, 2, 1, 1]), *calls, exact=True)


@compiled_sweep
@pytest.mark.front_ends("torchscript")
def test_changing_margins_need_no_new_plans(backend):
    source = "F.pad(a * 2, [b, c, 1, 0], value=-1.0)"
    margins = [(1, 2), (2, 3), (40, 2), (3, 50), (7, 7)]
    report = check(source, *[(sample(3, 21), *margin) for margin in margins], exact=True)
    assert sum(call.plans for call in report.calls[2:]) == 0


@pytest.mark.backends("native", "simulated_gpu", "cuda")
def test_long_rows(backend):
    source = together("F.pad(a, [200, 3], 'reflect')", "F.pad(a, [1, 9000]) + 1")
    check(source, (sample(2, 20000),), (sample(2, 17001),), exact=True)


@sweep
def test_empty_tensors(backend):
    for sizes in [(0, 3, 4, 5), (2, 0, 4, 5), (2, 3, 0, 5)]:
        for layout in (torch.Tensor.contiguous, channels_last):
            check("F.pad(a, [1, 2, 2, 0], value=3.0)", (layout(sample(*sizes)),), exact=True)
    check(in_every_mode([1, 2, 2, 0]), (sample(0, 3, 4, 5),), (sample(2, 3, 4, 5),))
    for mode in ("reflect", "replicate"):
        check_rejected(f"F.pad(a, [1, 1, 1, 1], '{mode}')", sample(2, 0, 4, 5))


@sweep
@pytest.mark.parametrize("padding", [[-5, 0], [-2, -3], [-5, 2], [0, -5, 1, 1], [-6, 2], [-3, -3]])
def test_cropping_everything(backend, padding):
    check_accepted_or_not(f"F.pad(a, {padding}, value=3.0)", sample(2, 5), exact=True)
