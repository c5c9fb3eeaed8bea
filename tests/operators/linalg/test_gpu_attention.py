"""Attention on a GPU: by the generated kernel, and where that does not serve, by a library."""

import math

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from harness import Steps, check, recording, sample
from harness.scripting import prepare

pytestmark = [
    pytest.mark.backends("simulated_gpu_nvrtc", "cuda"),
    pytest.mark.front_ends("torchscript"),
]

PLAIN = "F.scaled_dot_product_attention(a, b, c)"
MASKED = "F.scaled_dot_product_attention(a, b, c, d)"
CAUSAL = "F.scaled_dot_product_attention(a, b, c, is_causal=True)"
GROUPED = "F.scaled_dot_product_attention(a, b, c, d, enable_gqa=True)"


def operands(queries, keys, *, batch=1, heads=2, key_heads=2, features=32, dtype=torch.bfloat16):
    """Laid out as projections leave them."""
    sizes = ((queries, heads), (keys, key_heads), (keys, key_heads))
    return tuple(
        sample(batch, positions, count, features, seed=seed).to(dtype).transpose(1, 2)
        for seed, (positions, count) in enumerate(sizes)
    )


def check_error(backend, source, *calls):
    """Asserts eager's layout and the bound on the error, and returns the last call's activity."""
    eager, fused = prepare(source + " * 2", calls[0])
    for call in (calls[0], *calls):
        call = [each.to(backend.device) for each in call]
        with recording() as activity:
            actual = fused(*call)
        expected = eager(*call)
        exact = eager(*(each.double() if each.is_floating_point() else each for each in call))
        assert (actual.shape, actual.stride()) == (expected.shape, expected.stride())
        rounding = 4 * torch.finfo(actual.dtype).eps * exact.abs().max()
        assert (actual - exact).abs().max() <= 2 * (expected - exact).abs().max() + rounding
    assert activity.fused_calls == 1
    assert not activity.refusals
    return activity


def check_generated(backend, source, *calls, launches=1):
    activity = check_error(backend, source, *calls)
    assert (activity.kernel_launches, activity.library_calls) == (launches, 0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("lengths", [(1, 50), (19, 19), (40, 150)], ids=str)
def test_lengths(backend, dtype, lengths):
    check_generated(backend, PLAIN, operands(*lengths, batch=2, dtype=dtype))


@pytest.mark.parametrize("features", [16, 48, 64, 80, 128])
def test_features(backend, features):
    check_generated(backend, PLAIN, operands(5, 37, features=features))


@pytest.mark.parametrize("lengths", [(1, 9), (45, 45), (20, 70), (70, 20)], ids=str)
def test_causal(backend, lengths):
    check_generated(backend, CAUSAL, operands(*lengths, dtype=torch.float16))


@pytest.mark.parametrize("shape", [(1, 1, 1, 40), (2, 1, 3, 40), (1, 4, 3, 40), (3, 40)], ids=str)
def test_heads_share_a_cache_under_a_mask(backend, shape):
    call = operands(3, 40, batch=2, heads=4)
    check_error(backend, GROUPED, (*call, sample(*shape, dtype=torch.bool)))
    check_generated(backend, GROUPED, (*call, sample(*shape).bfloat16()))


def test_a_long_cache_is_split_along_its_keys(backend):
    check_generated(backend, PLAIN, operands(1, 1500), launches=2)


def test_a_cache_may_grow(backend):
    calls = [operands(1, keys) for keys in (10, 11, 300, 1100, 12)]
    assert check_error(backend, PLAIN, *calls).plans == 0


def test_many_heads_take_larger_tiles(backend):
    if backend.device == "cpu":
        pytest.skip("it takes the interpreter a minute")
    check_generated(backend, PLAIN, operands(64, 64, batch=64, heads=12, key_heads=12))
    check_generated(backend, CAUSAL, operands(60, 60, batch=64, heads=12, key_heads=12))


@pytest.mark.parametrize("hidden", [-math.inf, False])
def test_a_row_that_is_all_masked(backend, hidden):
    mask = torch.ones(16, 32, dtype=torch.bool if hidden is False else torch.float32)
    mask[3] = hidden
    check(MASKED, (*operands(16, 32, dtype=torch.float32), mask), signed_zeros=False)


def test_what_a_causal_query_cannot_see_does_not_reach_it(backend):
    query, key, value = operands(20, 20, dtype=torch.float32)
    key[:, :, 10] = math.nan
    check(CAUSAL, (query, key, value))


BLOCKED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("kernel", [*BLOCKED, SDPBackend.MATH], ids=lambda kernel: kernel.name)
def test_the_result_has_the_layout_of_the_kernel_that_the_user_chose(backend, kernel):
    with sdpa_kernel(kernel):
        for call in (operands(20, 20, batch=2), operands(700, 700, batch=8, heads=8, key_heads=8)):
            check_error_in(kernel, backend, call)
            check_error_in(kernel, backend, tuple(each.contiguous() for each in call))


def check_error_in(kernel, backend, call):
    call = [each.to(backend.device) for each in call]
    eager, fused = prepare(PLAIN + " * 2", call)
    fused(*call)
    with recording() as activity:
        actual = fused(*call)
    torch.testing.assert_close(actual, eager(*call), atol=2e-2, rtol=2e-2, check_stride=True)
    assert not activity.refusals
    if kernel in BLOCKED:
        is_large = call[0].shape[2] > 100
        assert activity.library_calls == is_large
        assert activity.gpu_library_calls == (is_large and kernel == SDPBackend.CUDNN_ATTENTION)


@pytest.mark.backends("cuda")
def test_long_masked_sequences_are_a_library_call(backend):
    call = operands(512, 640, batch=4, heads=16, key_heads=4, features=64)
    for shape in ((1, 1, 1, 640), (4, 1, 512, 640)):
        assert check_error(backend, GROUPED, (*call, sample(*shape).bfloat16())).library_calls == 1


@pytest.mark.backends("cuda")
def test_a_row_of_false_gives_what_eager_does_in_half_precision(backend):
    mask = torch.ones(16, 32, dtype=torch.bool)
    mask[3] = False
    call = [each.cuda() for each in (*operands(16, 32), mask)]
    eager, fused = prepare(MASKED + " * 2", call)
    for _ in range(3):
        torch.testing.assert_close(fused(*call), eager(*call), atol=3e-2, rtol=3e-2)


@pytest.mark.backends("cuda")
def test_no_kernel_raises_as_in_eager(backend):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        check(PLAIN, operands(8, 8, dtype=torch.float32), steps=Steps.EITHER)


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("kernel", BLOCKED, ids=lambda kernel: kernel.name)
def test_through_torch_compile(backend, kernel):
    def attend(query, key, value):
        return torch.nn.functional.scaled_dot_product_attention(query, key, value) * 2

    call = [each.cuda() for each in operands(20, 20, dtype=torch.float16)]
    with sdpa_kernel(kernel), recording() as activity:
        torch.compiler.reset()
        actual = torch.compile(attend, backend="fusewire")(*call)
        torch.testing.assert_close(actual, attend(*call), atol=4e-3, rtol=4e-3, check_stride=True)
    assert (activity.kernel_launches, activity.library_calls, activity.refusals) == (1, 0, {})


def test_a_query_over_a_cache_that_eager_does_not_block(backend):
    call = operands(1, 512, heads=8, features=64, dtype=torch.float32)
    with sdpa_kernel(SDPBackend.MATH):
        check_error(backend, GROUPED, (*call, sample(1, 512)))


def test_a_dense_cache_is_prefetched_only_where_it_exists(backend):
    for keys in (5, 100, 512):
        check_generated(backend, PLAIN, tuple(each.contiguous() for each in operands(1, keys)))


@pytest.mark.backends("cuda")
def test_long_sequences_in_float32(backend):
    call = operands(1100, 1100, heads=6, key_heads=6, features=64, dtype=torch.float32)
    check_generated(backend, PLAIN, call)
    check_generated(backend, CAUSAL, call)


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("kernel", BLOCKED, ids=lambda kernel: kernel.name)
@pytest.mark.parametrize("lengths", [(1, 300), (700, 700)], ids=str)
def test_repeated_heads_are_not_copied(backend, kernel, lengths):
    repeated = "{}[:, :, None].expand(-1, -1, 4, -1, -1).flatten(1, 2)"
    source = f"F.scaled_dot_product_attention(a, {repeated.format('b')}, {repeated.format('c')})"
    with sdpa_kernel([kernel, SDPBackend.MATH], set_priority=True):
        activity = check_error(backend, source, operands(*lengths, batch=8, heads=8))
    knows_groups = kernel != SDPBackend.EFFICIENT_ATTENTION or not activity.library_calls
    assert activity.kernel_launches == 1 or not knows_groups
