"""Each way to schedule a reduction, at the lengths where one hands over to the next."""

import pytest
import torch

from harness import check, fresh, recording, sample, threads, whole_numbers

compiled = pytest.mark.backends("avx512", "avx2", "cuda")

LENGTHS = [5, 8, 9, 33, 64, 65, 257, 1024, 1025, 4100, 16384, 16385, 32769, 40960, 41004, 70001]


def statistics(dim):
    """Whole numbers make the sum exact, and float64 keeps eager's own drift out of the rest."""
    return f"""
y = a.round()
wide = a.double()
return y - y.sum({dim}, keepdim=True), y.argmax({dim}), wide.var({dim}), wide.softmax({dim})
"""


@compiled
@pytest.mark.parametrize("length", LENGTHS)
def test_inner(backend, length):
    check(statistics(1), (sample(3, length),))


@compiled
@pytest.mark.parametrize("across", [3, 20, 67, 1028])
@pytest.mark.parametrize("length", [6, 130, 2051])
def test_outer(backend, length, across):
    check(statistics(1), (sample(2, length, across),))


@compiled
@pytest.mark.parametrize("dim", [0, 1])
def test_one_symbolic_plan_serves_every_length(backend, dim):
    shapes = [(4, 10), (6, 11), *((7, length) for length in LENGTHS)]
    calls = [(sample(*(shape if dim == 1 else shape[::-1])),) for shape in shapes]
    report = check(statistics(dim), *calls)
    assert sum(call.kernels_compiled for call in report.calls[3:]) == 0


@compiled
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_rows_that_are_not_aligned(backend, dtype):
    calls = [(sample(9, 268, dtype=dtype), offset) for offset in (0, 8, 1, 2, 4)]
    check("x = a.narrow(1, b, 256)\nreturn x - x.amax(1, keepdim=True), x.amin(0)", *calls)


@pytest.mark.backends("native", "simulated_gpu_nvrtc", "cuda")
@pytest.mark.parametrize("centres", [9, 340])
def test_rows_that_share_their_loads(backend, centres):
    source = "d = (a[:, None] - b).square().sum(-1)\nreturn d.amin(1), d.argmax(1), d.sum(1)"
    calls = [(whole_numbers(points, 3), whole_numbers(centres, 3)) for points in (72, 40, 41)]
    check(source, *calls, exact=True)


FINISHED_ROWS = """
total = a.round().sum(-1)
position = a.argmax(-1)
return torch.tanh(total * 0.1) + b[position].exp(), a.double().logsumexp(-1), position
"""


@compiled
@pytest.mark.parametrize("rows", [(128,), (143,), (9, 17)], ids=str)
def test_costly_work_on_the_results_of_short_rows(backend, rows):
    check(FINISHED_ROWS, (sample(*rows, 100), sample(100)))


@compiled
def test_costly_work_on_the_results_of_any_number_of_rows(backend):
    shapes = [(200, 70), (301, 90), (3, 90), (16, 2000), (161, 33)]
    check(FINISHED_ROWS, *[(sample(*shape), sample(shape[1])) for shape in shapes])


@compiled
@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("pixels", [16, 37, 11003])
def test_a_few_innermost_columns(backend, pixels, channels):
    source = """
y = (a * b).round().flatten(1)
return y - y.sum(1, keepdim=True), y.argmax(1), y.double().softmax(1)
"""
    check(source, (sample(3, pixels, channels), sample(channels)))


@compiled
def test_a_loss_after_a_pixel_shuffle(backend):
    source = "return (F.pixel_shuffle(a, 2) - b).round().abs().sum()"
    check(source, *[(sample(5, 8, 31, w), sample(5, 2, 62, 2 * w)) for w in (64, 70, 9)])


@compiled
@pytest.mark.parametrize("step", [2, 3, 20])
def test_strided_columns_of_far_rows(backend, step):
    calls = [(sample(n, 9, 5 * step)[..., ::step],) for n in (70, 131, 9)]
    check(statistics(0), *calls)


@pytest.mark.backends("avx512")
def test_costly_work_on_the_elements_of_short_rows_gets_a_kernel(backend):
    source = "y = F.layer_norm(a, [8])\nreturn (y.abs() + 3).lgamma(), y.sin()"
    report = check(source, *[(sample(n, 3, 8),) for n in (37, 50, 1)])
    assert [call.kernel_launches for call in report.calls] == [2, 2, 2]


@pytest.mark.backends("interpreter", "avx512", "avx2")
@pytest.mark.parametrize("source", ["F.linear(a.t(), b)", "(a.t()[:, None] - b).abs().amax(2)"])
def test_an_operand_that_would_be_gathered_often_is_packed(backend, source):
    sizes = [(21, 50, 19), (30, 67, 33), (9, 70, 40)]
    calls = [(whole_numbers(k, m).int(), whole_numbers(n, k, seed=1).int()) for m, k, n in sizes]
    assert check(source, *calls).calls[0].kernel_launches == 2


@compiled
@pytest.mark.parametrize(
    "source",
    [
        "(a.repeat_interleave(2, 2) * b).tanh().mul(4).round().sum()",
        "(b[:, 0, :3, None] * b[:, None, :, 0]).round().sum(0)",
        "y = b[..., :3].contiguous()\nreturn (y - y.amax(0)).tanh().exp().sin()",
    ],
)
def test_a_long_loop_takes_the_vectors_from_short_ones(backend, source):
    check(source, *[(sample(n, 40, 8), sample(n, 40, 16, seed=1)) for n in (9, 300)])


@compiled
@pytest.mark.parametrize("rows", ["a.flip(0)", "a[:1].expand(3000, 10, 3)"])
def test_a_few_columns_of_many_chunks(backend, rows):
    check(f"{rows}.round().sum([0, 1])", (sample(3000, 10, 8)[..., :3],))


@compiled
def test_many_long_rows(backend):
    check("a.round().sum(1)", (sample(520, 17003),))


@compiled
def test_groups_of_channels_that_come_last(backend):
    def images(side):
        return lambda: (sample(2, side, side, 12).permute(0, 3, 1, 2),)

    source = "a.round().unflatten(1, [3, 4]).sum([2, 3, 4])"
    check(source, images(5), images(9), images(40))


@pytest.mark.backends("simulated_gpu_nvrtc", "cuda")
@pytest.mark.parametrize("dtype", [torch.int8, torch.float32], ids=str)
@pytest.mark.parametrize("counts", [4, 12])
def test_many_outer_reductions_fit_in_shared_memory(backend, counts, dtype):
    source = ", ".join(f"(a > {threshold}).sum(0)" for threshold in range(counts))
    check(source, (sample(16, 256, dtype=dtype),))


def normalise(x):
    return (x - x.mean()) / x.std(), x.softmax(1), x.sum(0)


@pytest.mark.backends("native")
def test_the_number_of_threads_changes_no_bit(backend):
    x, fused = sample(1100, 700), fresh(normalise)
    fused(x)
    results = []
    for count in (1, 2, 3, 7):
        with threads(count), recording() as activity:
            results.append(fused(x))
        assert activity.fused_calls == 1
    for result in results[1:]:
        assert all(map(torch.equal, result, results[0]))


@pytest.mark.backends("cuda")
def test_every_run_gives_the_same_bits(backend):
    x, fused = sample(1100, 700).cuda(), fresh(normalise)
    fused(x)
    with recording() as activity:
        first, *later = [fused(x) for _ in range(5)]
    assert activity.fused_calls == 5
    for result in later:
        assert all(map(torch.equal, result, first))
