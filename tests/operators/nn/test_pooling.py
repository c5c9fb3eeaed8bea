import pytest
import torch
from reduction_checks import check_accuracy, compiled_sweep, sweep
from view_checks import channels_last
from window_checks import (
    IMAGE_LAYOUTS,
    both_formats,
    check_accepted_or_not,
    check_rejected,
    special_images,
    together,
)

from harness import ALL_DTYPES, check, sample

# Kernel size, stride and padding. The last three are reductions.
WINDOWS = [
    "2",
    "3, 2, 1",
    "3, 1, 1",
    "[2, 3], [3, 1], [1, 0]",
    "1, 2",
    "[5, 4], [4], 2",
    "[17, 19]",
    "9, 9, 4",
    "[3, 34], [2, 5], [1, 9]",
]
ADAPTED_SIZES = ["[1, 1]", "[4, 6]", "[5, 7]", "[12, 1]", "[1, 5]", "[17, 40]", "[2, 1]"]
VOLUME_MAXIMA = ["aten::max_pool3d", "aten::max_pool3d_with_indices", "aten::adaptive_max_pool3d"]


def every_pooling(rank):
    ones, twos = [1] * rank, [2] * rank
    return [
        f"torch.max_pool{rank}d(a, 2)",
        f"F.max_pool{rank}d(a, 3, 2, 1, return_indices=True)",
        f"F.avg_pool{rank}d(a, 3, 2, 1)",
        f"F.adaptive_avg_pool{rank}d(a, {ones})",
        f"F.adaptive_avg_pool{rank}d(a, {twos})",
        f"F.adaptive_max_pool{rank}d(a, {ones}, return_indices=True)",
        f"F.adaptive_max_pool{rank}d(a, {twos}, return_indices=True)",
    ]


@sweep
@pytest.mark.parametrize("window", WINDOWS)
def test_maxima_settle_ties_and_nans_as_eager_does(backend, window):
    source = together(
        f"F.max_pool2d(a, {window})",
        f"F.max_pool2d(a, {window}, ceil_mode=True, return_indices=True)",
    )
    for images in both_formats(special_images(1, 4, 17, 19)):
        check(source, (images,), exact=True)


@sweep
@pytest.mark.parametrize(
    "window",
    ["3, 1, 1, 2", "2, 3, 1, 4", "[7, 2], [7, 5], [3, 1], [2, 3]", "[33, 2], 2, [16, 0], [1, 3]"],
)
def test_dilation(backend, window):
    source = together(
        f"F.max_pool2d(a, {window}, return_indices=True)",
        f"F.max_pool2d(a, {window}, ceil_mode=True, return_indices=True)",
    )
    check(source, (special_images(1, 4, 20, 9),), exact=True)


def test_a_window_of_padding_alone_is_left_to_aten():
    source = "F.max_pool2d(a + 1, 2, 1, 1, 3)"
    assert check(source, (sample(1, 1, 2, 2),), unfused=["aten::max_pool2d"]).unfused


def test_lines_with_long_strides_are_left_to_aten():
    source = together("F.max_pool1d(a + 1, 8)", "F.avg_pool1d(a, 8)")
    assert check(source, (sample(1, 2, 64),), unfused=["aten::max_pool1d"]).unfused


@sweep
@pytest.mark.parametrize("window", WINDOWS)
def test_averages(backend, window):
    source = together(
        f"F.avg_pool2d(a, {window})",
        f"F.avg_pool2d(a, {window}, ceil_mode=True)",
        f"F.avg_pool2d(a, {window}, ceil_mode=True, count_include_pad=False)",
        f"F.avg_pool2d(a, {window}, divisor_override=-3)",
    )
    check(source, (sample(2, 17, 19),))
    for images in both_formats(special_images(1, 4, 17, 19)):
        check(source, (images,))


@sweep
@pytest.mark.parametrize("size", ADAPTED_SIZES)
def test_adaptive_windows(backend, size):
    source = together(
        f"F.adaptive_avg_pool2d(a, {size})",
        f"torch._adaptive_avg_pool2d(a, {size})",
        f"F.adaptive_max_pool2d(a, {size}, return_indices=True)",
    )
    check(source, (sample(2, 3, 12, 18),))
    check(source, (channels_last(special_images(1, 4, 12, 18)),))


@sweep
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("layout", IMAGE_LAYOUTS)
def test_strides(backend, rank, layout):
    for leading in [(2, 3), (2, 1), (3,)]:
        images = IMAGE_LAYOUTS[layout](sample(*leading, *[5, 4, 6][:rank]))
        is_lone_volume = rank == 3 and len(leading) == 1 and layout != "contiguous"
        unfused = VOLUME_MAXIMA if is_lone_volume else []
        check(together(*every_pooling(rank)), (images,), unfused=unfused)


@sweep
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_dtypes(backend, rank, dtype):
    images = sample(1, 2, *[4] * rank, dtype=dtype)
    for source in every_pooling(rank):
        # The CPU adds those up in their own dtype.
        if "adaptive_avg_pool3d(a, [2" in source and dtype.itemsize == 2:
            check(source, (images,), unfused=["aten::adaptive_avg_pool3d"], must_fuse=False)
        else:
            check_accepted_or_not(source, images)


@sweep
def test_large_windows_of_integers(backend):
    images = sample(1, 2, 19, 19, dtype=torch.int64)
    check_accepted_or_not("F.max_pool2d(a, 17, 7, 6, return_indices=True)", images)
    check_accepted_or_not("F.avg_pool2d(a, 17, 7, 6, count_include_pad=False)", images)


@sweep
@pytest.mark.parametrize(
    "source",
    [
        "F.max_pool2d(a, 0)",
        "F.max_pool2d(a, 2, 0)",
        "F.max_pool2d(a, 2, 1, 2)",
        "F.max_pool2d(a, 3, 1, -1)",
        "F.max_pool2d(a, 3, 1, 2, 2)",
        "F.max_pool2d(a, 2, 1, 0, 0)",
        "F.max_pool2d(a, 7)",
        "F.max_pool2d(a, [2, 2, 2])",
        "F.max_pool2d(a[0, 0], 2)",
        "F.max_pool2d(a[:, :0], 2)",
        "F.max_pool1d(a, 2)",
        "F.avg_pool2d(a, 2, divisor_override=0)",
        "F.avg_pool3d(a, 4, 1, 1)",
        "F.adaptive_avg_pool2d(a, [-1, 2])",
        "F.adaptive_avg_pool2d(a, [2, 2, 2])",
        "F.adaptive_max_pool1d(a, 2)",
    ],
)
def test_errors(backend, source):
    check_rejected(source, sample(2, 3, 6, 6))


@sweep
def test_positions_that_overflow_narrow_integers(backend):
    check_rejected("F.max_pool2d(a, 2)", channels_last(sample(1, 2, 12, 12, dtype=torch.int8)))


def test_cpu_autocast_widens_volumes():
    source = together("F.max_pool3d(a, 2)", "F.max_pool2d(a, 2)")
    with torch.autocast("cpu"):
        check(source, (sample(2, 4, 4, 4, dtype=torch.bfloat16),), unfused=["aten::max_pool3d"])


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_kernels_for_changing_sizes(backend, layout):
    source = together(
        "F.max_pool2d(a.relu(), 3, 2, 1)",
        "F.avg_pool2d(a, 3, 1, 1, count_include_pad=False)",
    )
    shapes = [(1, 11, 6, 75), (1, 11, 6, 42), (1, 11, 6, 2), (1, 11, 6, 23)]
    check(source, *[(IMAGE_LAYOUTS[layout](sample(*shape)),) for shape in shapes])


@compiled_sweep
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_kernels_for_large_and_uneven_windows(backend, layout):
    source = together(
        "F.max_pool2d(a, [2, 33], [2, 5], [1, 7], return_indices=True)",
        "F.max_pool2d(a, 3, 2, 1, 2, True, return_indices=True)",
        "F.adaptive_avg_pool2d(a, [3, 11])",
    )
    shapes = [(1, 3, 7, 45), (1, 3, 7, 38)]
    check(source, *[(IMAGE_LAYOUTS[layout](special_images(*shape)),) for shape in shapes])


@pytest.mark.parametrize(
    "source",
    ["F.adaptive_avg_pool2d(a, 1)", "F.avg_pool2d(a, a.size()[2:])", "F.max_pool2d(a, 3, 2, 1)"],
)
@pytest.mark.front_ends("torchscript")
def test_new_sizes_need_no_new_plans(source):
    report = check(source, *[(sample(2, 3, side, side + 2),) for side in (7, 9, 10, 13, 20)])
    assert sum(call.plans for call in report.calls[2:]) == 0


def test_a_small_pooling_shares_a_kernel_with_its_neighbours():
    report = check("F.max_pool2d(a.relu(), 3, 2, 1) * 2", (channels_last(sample(1, 8, 9, 9)),))
    assert report.calls[0].kernel_launches == 1


def test_a_costly_producer_is_not_repeated_for_each_tap():
    report = check("F.max_pool2d(F.gelu(a).sin(), 3, 1, 1)", (sample(1, 8, 9, 9),))
    assert report.calls[0].kernel_launches > 1


@compiled_sweep
def test_accuracy(backend):
    sources = ["F.adaptive_avg_pool2d(a, 1)", "F.adaptive_avg_pool2d(a, 3)", "F.avg_pool2d(a, 5)"]
    check_accuracy(sources, (sample(1, 2, 100, 110) + 100,))


@sweep
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_empty_batch(backend, rank):
    kernel = [2] * rank
    source = together(
        f"torch.max_pool{rank}d(a, {kernel})",
        f"F.max_pool{rank}d_with_indices(a, {kernel})",
        f"F.avg_pool{rank}d(a, {kernel})",
        f"F.adaptive_avg_pool{rank}d(a, {kernel})",
        f"F.adaptive_avg_pool{rank}d(a, {[1] * rank})",
        f"F.adaptive_max_pool{rank}d_with_indices(a, {kernel})",
    )
    for images in both_formats(sample(0, 3, *[5, 4, 6][:rank])):
        check(source, (images,))
