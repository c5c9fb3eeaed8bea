import pytest
import torch
import torch.nn.functional as F
from reduction_checks import compiled_sweep, sweep
from view_checks import channels_last
from window_checks import (
    IMAGE_LAYOUTS,
    both_formats,
    check_accepted_or_not,
    check_rejected,
    special_images,
    together,
)

from harness import ALL_DTYPES, check, sample, stock

LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def nearest(rank, sizes=None, scales=None):
    return [
        f"torch._C._nn.{name}{rank}d(a, {sizes}, {scales})"
        for name in ("upsample_nearest", "_upsample_nearest_exact")
    ]


def blends(rank, sizes=None, scales=None):
    return [
        f"torch._C._nn.upsample_{name}{rank}d(a, {sizes}, {aligns_corners}, {scales})"
        for name in [LINEAR[rank], *["bicubic"] * (rank == 2)]
        for aligns_corners in (False, True)
    ]


RESIZINGS = [
    *({"sizes": sizes} for sizes in ([6, 7], [12, 21], [3, 1], [13, 5], [6, 28], [2, 130])),
    *({"scales": scales} for scales in ([2.0, 4.0], [0.5, 0.5], [1.7, 0.3], [3.0, 1.0])),
]


@sweep
@pytest.mark.parametrize("resizing", RESIZINGS, ids=str)
def test_sizes_and_scales(backend, resizing):
    source = together(*nearest(2, **resizing), *blends(2, **resizing))
    check(source, (sample(1, 2, 6, 7),))
    check(source, (channels_last(sample(1, 4, 6, 7, dtype=torch.float64)),))


@sweep
@pytest.mark.parametrize("sizes", [[5, 6], [5, 12], [9, 4]], ids=str)
def test_special_values(backend, sizes):
    source = together(*nearest(2, sizes), *blends(2, sizes)[:2])
    for images in both_formats(special_images(1, 4, 5, 6)):
        check(source, (images,))


@sweep
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_positions_round_as_in_eager(backend, dtype):
    """Each pair of sizes puts some position within a rounding error of a whole number."""
    for size, new_size in [(2, 82), (14, 46), (26, 22), (20, 122), (6, 222), (30, 58), (3, 93)]:
        line = torch.arange(size, dtype=dtype)[None, None]
        check(together(*nearest(1, [new_size])), (line,), exact=True)
        check(together(*nearest(2, [2, new_size])), (line[None],), exact=True)


@sweep
def test_weights_far_along_a_row(backend):
    check(together(*blends(2, [1, 2999])), (sample(1, 1, 1, 2000),))


@sweep
def test_scales_beside_sizes(backend):
    source = together(
        "torch._C._nn.upsample_nearest2d(a, [9, 11], 1.6, None)",
        "torch._C._nn.upsample_nearest1d(a[0], [11], 1.6)",
        "torch._C._nn.upsample_nearest3d(a[None], [5, 9, 11], 2.7, -1.0, 1.6)",
        "torch._C._nn.upsample_bilinear2d(a, [9, 11], False, 1.6, 1.7)",
        "torch._C._nn.upsample_bicubic2d(a, [9, 11], False, None, 1.7)",
    )
    check(source, (sample(1, 2, 6, 7),))


def test_a_scale_that_only_some_kernels_heed_is_left_to_aten():
    source = "torch._C._nn.upsample_nearest2d(a + 1, None, [1.1, 2.1])"
    assert check(source, (sample(1, 2, 6, 7),), unfused=["aten::upsample_nearest2d"]).unfused


@sweep
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("layout", IMAGE_LAYOUTS)
def test_strides(backend, rank, layout):
    sizes = [4, 7, 3][:rank]
    for channels in (1, 4):
        images = IMAGE_LAYOUTS[layout](sample(2, channels, *[3, 4, 5][:rank]))
        check(together(*nearest(rank, sizes), *blends(rank, sizes)[::2]), (images,))


@sweep
@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_dtypes(backend, dtype):
    images = sample(1, 2, 4, 5, dtype=dtype)
    for sizes in ([7, 9], [3, 131]):
        check_accepted_or_not(together(*nearest(2, sizes)), images, exact=True)
        if dtype != torch.uint8:  # The CPU has fixed-point kernels for those.
            is_refused = backend.device == "cpu" and dtype.itemsize == 2
            unfused = ["aten::upsample_bicubic2d"] if is_refused else []
            check_accepted_or_not(together(*blends(2, sizes)), images, unfused=unfused)
    check_accepted_or_not(together(*blends(1, [9])), images[0])


@sweep
@pytest.mark.parametrize(
    "arguments",
    [
        "a, None, None",
        "a, [4, 4], [2.0, 2.0]",
        "a, [4], None",
        "a, [0, 4], None",
        "a, None, [0.1, 2.0]",
        "a, None, [-1.0, 2.0]",
        "a[0], [4, 4], None",
        "a[:, :, :0], [4, 4], None",
    ],
)
def test_errors(backend, arguments):
    check_rejected(f"torch._C._nn.upsample_nearest2d({arguments})", sample(2, 3, 4, 4))


@sweep
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "area"])
def test_scripted_and_traced_interpolation(backend, mode):
    def resize(x):
        return F.interpolate(x, scale_factor=1.5, mode=mode).relu()

    images = sample(1, 2, 6, 7)
    check(torch.jit.trace(resize, images, check_trace=False), (images,), reference=resize)
    corners = False if mode.startswith("bi") else None
    source = f"F.interpolate(a, [4, 9], mode='{mode}', align_corners={corners})"
    check(source, (images,), unfused=["aten::dim", "aten::size"])


@sweep
@pytest.mark.parametrize(
    "arguments",
    [
        "5, None",
        "[5, 9], None, 'area'",
        "None, 2.0, 'bilinear', True",
        "None, [1.5, 0.7], 'bicubic', False, True",
        "None, [1.5, 0.7], 'bilinear', False, False",
    ],
)
def test_the_builtin_of_older_scripts(backend, arguments):
    source = f"torch.ops.aten.__interpolate(a, {arguments})"
    check(source, (sample(1, 2, 6, 7),), reference=stock(source))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_kernels_for_changing_sizes(backend, layout):
    source = together(nearest(2, scales=[2.0, 2.0])[0], blends(2, scales=[2.0, 2.0])[0])
    shapes = [(1, 9, 3, 37), (1, 9, 3, 26), (1, 9, 3, 2)]
    check(source, *[(IMAGE_LAYOUTS[layout](sample(*shape)),) for shape in shapes])


@compiled_sweep
def test_kernels_for_uneven_steps(backend):
    source = together(*nearest(2, "[5, b]"), *blends(2, "[5, b]")[1:3])
    check(source, *[(sample(1, 2, 4, width), 2 * width + 3) for width in (21, 10, 15)])


def test_rows_too_long_for_short_indices():
    check(together(*nearest(1, [50001]), blends(1, [50001])[0]), (sample(1, 1, 40000),))


@pytest.mark.front_ends("torchscript")
def test_a_feature_pyramid_is_one_kernel_for_all_sizes():
    source = "torch._C._nn.upsample_nearest2d(a, b.size()[2:], None) + b"
    calls = [(sample(1, 4, side, side), sample(1, 4, 2 * side, 2 * side)) for side in (3, 4, 5, 9)]
    report = check(source, *calls)
    assert [call.kernel_launches for call in report.calls] == [1] * len(calls)
    assert sum(call.plans for call in report.calls[2:]) == 0
