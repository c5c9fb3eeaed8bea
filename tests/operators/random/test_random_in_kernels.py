"""Under relaxed numerics, kernels compute their own random numbers with Philox."""

import math

import pytest
import torch
from draw_checks import generator_state, warmed_up

from harness import FLOAT_DTYPES, LAYOUTS, environment, recording, sample

pytestmark = [pytest.mark.backends("native", "cuda"), pytest.mark.usefixtures("backend")]

COUNT = 1 << 18
WORD = (1 << 32) - 1


@pytest.fixture(autouse=True)
def _relaxed(backend):
    torch.manual_seed(0)
    with environment(FUSEWIRE_NUMERICS="relaxed", FUSEWIRE_MIN_GROUP_SIZE=1):
        yield


def philox(counter, key):
    """One block, on Python's integers."""
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32) ^ b ^ low, second & WORD, (first >> 32) ^ d ^ high, first & WORD
        low, high = (low + 0x9E3779B9) & WORD, (high + 0xBB67AE85) & WORD
    return [a, b, c, d]


def expected_fractions(count, device):
    """What the first `rand` of the next plan gives. It takes the seed as the plan would."""
    seed = torch.empty(2, dtype=torch.int64, device=device).random_(-(2**63), None)
    key, stream = ([half & WORD, half >> 32 & WORD] for half in seed.tolist())
    blocks = [philox([number, 0, *stream], key) for number in range(math.ceil(count / 4))]
    return (torch.tensor(blocks).flatten()[:count].to(device) % 2**24) / 2**24


def distance_from(cdf, values):
    """Kolmogorov's statistic, times the root of the count. It exceeds 2.5 once in 130,000."""
    below = cdf(values.flatten().double().cpu().sort().values)
    steps = torch.linspace(0, 1, len(below) + 1, dtype=torch.float64)
    return max((steps[1:] - below).max(), (below - steps[:-1]).max()) * math.sqrt(len(below))


def assert_share(hits, probability):
    spread = math.sqrt(probability * (1 - probability) / hits.numel())
    assert abs(hits.double().mean().item() - probability) <= 5 * spread


def assert_independent(a, b):
    for x, y in ((a, b), (a.abs(), b.abs()), (a[1:], b[:-1]), (a[:-4], b[4:])):
        assert torch.corrcoef(torch.stack([x, y]).double())[0, 1].abs() < 5 / math.sqrt(len(x))


def fractions(x):
    return torch.rand_like(x)


def normals(x):
    return torch.randn_like(x)


def draw(function, device, *arguments, dtype=torch.float32):
    x = torch.ones(COUNT, dtype=dtype, device=device)
    return warmed_up(function, x, *arguments)(x, *arguments)


def test_the_reference_gives_the_published_answers():
    assert philox([0] * 4, [0] * 2) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox([WORD] * 4, [WORD] * 2) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


def along_rows(x):
    return torch.rand_like(x) + x[0]


def backwards(x):
    return torch.rand_like(x).flip(1)


def across_rows(x):
    return torch.rand_like(x).t().contiguous()


def widened(x):
    return torch.rand_like(x)[:, 1:].double()


def maxima(x):
    return torch.rand_like(x).amax(1)


def maxima_of_columns(x):
    return torch.rand_like(x).amax(0)


READERS = {
    fractions: lambda noise: noise,
    along_rows: lambda noise: noise,
    backwards: lambda noise: noise.flip(1),
    across_rows: lambda noise: noise.t(),
    widened: lambda noise: noise[:, 1:].double(),
    maxima: lambda noise: noise.amax(1),
    maxima_of_columns: lambda noise: noise.amax(0),
}


@pytest.mark.backends("interpreter", "avx512", "avx2", "sse2", "simulated_gpu_nvrtc", "cuda")
@pytest.mark.parametrize("function", READERS)
def test_every_schedule_computes_philox(function, backend):
    compiled = warmed_up(function, torch.zeros(5, 67, device=backend.device))
    for shape in [(5, 67), (6, 64), (9, 45)]:
        torch.manual_seed(7)
        noise = expected_fractions(math.prod(shape), backend.device).view(shape)
        state = generator_state(backend.device)
        torch.manual_seed(7)
        actual = compiled(torch.zeros(shape, device=backend.device))
        assert torch.equal(actual, READERS[function](noise))
        assert torch.equal(generator_state(backend.device), state)


@pytest.mark.backends("native")
def test_threads_and_loop_transforms_change_nothing():
    x, results = torch.zeros(301, 1001), []
    threads = torch.get_num_threads()
    try:
        for count, transforms in [(1, None), (3, None), (2, 1), (2, 2)]:
            torch.set_num_threads(count)
            with environment(FUSEWIRE_RANDOM_TRANSFORM_SEED=transforms):
                compiled = warmed_up(normals, x)
            torch.manual_seed(1)
            results.append(compiled(x))
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(result, results[0]) for result in results)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_uniform(dtype, backend):
    def between(x, low: float, high: float):
        return (x * 2).uniform_(low, high)

    rounding = 2 * torch.finfo(dtype).eps * math.sqrt(COUNT)
    values = draw(fractions, backend.device, dtype=dtype)
    assert values.dtype == dtype
    assert 0 <= values.min() < values.max() < 1
    assert distance_from(lambda x: x, values) < 2.5 + rounding
    values = draw(between, backend.device, 2.0, 4.0, dtype=dtype)
    assert 2 <= values.min() < values.max() < 4
    assert distance_from(lambda x: x / 2 - 1, values) < 2.5 + rounding


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_normal(dtype, backend):
    def shifted(x):
        return (x * 2).normal_(1.0, 0.5)

    rounding = torch.finfo(dtype).eps * math.sqrt(COUNT)
    values = draw(normals, backend.device, dtype=dtype)
    assert distance_from(torch.special.ndtr, values) < 2.5 + rounding
    assert_share(values.abs() > 3, math.erfc(3 / math.sqrt(2)))
    values = draw(shifted, backend.device, dtype=dtype)
    assert distance_from(lambda x: torch.special.ndtr(2 * x - 2), values) < 2.5 + rounding


def test_float64_has_all_its_bits(backend):
    integers = (draw(fractions, backend.device, dtype=torch.float64) * 2**53).long()
    for bit in (0, 21, 22, 30, 31, 52):
        assert_share(integers >> bit & 1, 0.5)


@pytest.mark.parametrize(("low", "high"), [(-3, 4), (5, 5 + 2**31), (0, 3 * 2**29), (0, 2**40)])
def test_integers(low, high, backend):
    def integers(x, low: int, high: int):
        return torch.randint_like(x, low, high)

    values = draw(integers, backend.device, low, high, dtype=torch.int64) - low
    count = high - low
    assert 0 <= values.min() < values.max() < count
    assert_share(values < count // 2, count // 2 / count)
    assert_share(values == count - 1, 1 / count)
    assert_share(values % 3 == 0, math.ceil(count / 3) / count)


@pytest.mark.parametrize("probability", [0.0, 0.001, 0.3, 1.0])
def test_bernoulli(probability, backend):
    def coins(x, p: float):
        return torch.bernoulli(x, p), torch.bernoulli(x * p)

    for values in draw(coins, backend.device, probability):
        assert ((values == 0) | (values == 1)).all()
        assert_share(values, probability)


def test_rrelu(backend):
    def slopes(x):
        return torch.rrelu(-x, 0.25, 0.5, True), torch.rrelu(x, 0.25, 0.5, True)

    negative, positive = draw(slopes, backend.device)
    assert distance_from(lambda x: 4 * x - 1, -negative) < 2.5
    assert (positive == 1).all()


def test_dropout_is_one_kernel_with_no_mask(backend):
    def residual(x, p: float):
        return torch.dropout(x * 3, p, True) + x

    x = torch.ones(COUNT, device=backend.device)
    compiled = warmed_up(residual, x, 0.5)
    with recording() as activity:
        values = compiled(x, 0.25)
    assert (activity.plans, activity.kernel_launches, activity.library_calls) == (0, 1, 1)
    assert_share(values == 1, 0.25)
    torch.testing.assert_close(values[values != 1].unique().cpu(), torch.tensor([5.0]))


def test_the_other_dropouts(backend):
    def dropouts(x):
        result, mask = torch.native_dropout(x, 0.5, True)
        return result, mask, torch.feature_dropout(x, 0.5, True), torch.alpha_dropout(x, 0.2, True)

    x = sample(64, 64, 64).to(backend.device)
    result, mask, channels, saturated = warmed_up(dropouts, x)(x)
    assert torch.equal(result, x * mask * 2)
    assert_share(mask, 0.5)
    assert torch.equal(channels, x * 2 * (channels[..., :1] != 0))
    assert_share(channels[..., 0] != 0, 0.5)
    assert saturated.mean().abs() < 0.01
    assert (saturated.std() - 1).abs() < 0.01


def test_results_have_eagers_strides(backend):
    def several(x):
        return torch.dropout(x, 0.5, True), torch.randn_like(x), torch.bernoulli(x, 0.5)

    for layout in LAYOUTS.values():
        x = layout(sample(3, 4, 5).to(backend.device))
        actual = warmed_up(several, x)(x)
        assert [y.stride() for y in actual] == [y.stride() for y in several(x)]


def test_a_draw_is_the_same_wherever_it_is_read(backend):
    def reused(x):
        noise = (x * 2).uniform_(-1.5, 2.7)
        return noise + 0, noise.t().contiguous(), noise[0] + x * 0

    x = sample(33, 37).to(backend.device)
    whole, transposed, spread = warmed_up(reused, x)(x)
    assert torch.equal(transposed, whole.t())
    assert torch.equal(spread, whole[0].expand_as(x))


def test_draws_and_calls_are_independent(backend):
    def three(x):
        return torch.randn_like(x), torch.randn_like(x), torch.rand_like(x) - 0.5

    x = torch.ones(COUNT, device=backend.device)
    compiled = warmed_up(three, x)
    draws = [*compiled(x), *compiled(x)]
    for position, first in enumerate(draws):
        for lag in (1, 2, 3, 4, 16):
            assert_independent(first[lag + 5 :], first[: -lag - 5])
        assert_independent(first[2:], first[:-2])
        for second in draws[:position]:
            assert_independent(first, second)


@pytest.mark.backends("native")
def test_a_bad_probability_raises():
    def coins(x):
        return torch.bernoulli(x * 2)

    compiled = warmed_up(coins, torch.zeros(37))
    with pytest.raises(RuntimeError, match="p_in >= 0"):
        compiled(torch.ones(37))


@pytest.mark.backends("cuda")
def test_each_replay_of_a_cuda_graph_draws_anew():
    x = torch.zeros(1000, device="cuda")
    compiled, graph = warmed_up(fractions, x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compiled(x)
    torch.manual_seed(5)
    expected = [expected_fractions(1000, "cuda") for _ in range(3)]
    torch.manual_seed(5)
    for each in expected:
        graph.replay()
        assert torch.equal(result, each)
