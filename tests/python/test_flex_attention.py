"""`flex_attention` through `torch.compile`."""

import types

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from harness import backends, recording, sample

pytestmark = [
    pytest.mark.backends("avx2", "avx512", "simulated_gpu_nvrtc", "cuda"),
    pytest.mark.filterwarnings("ignore:flex_attention called without"),
]

TABLES = types.SimpleNamespace()


@pytest.fixture(autouse=True)
def _tables(backend):
    TABLES.slopes = sample(4, seed=5).abs().to(backend.device) / 8
    TABLES.documents = torch.arange(200, device=backend.device) // 70
    TABLES.relative = sample(400, seed=6).to(backend.device)


def window(_batch, _head, query, key):
    return (query >= key) & (query - key < 20)


def same_document(_batch, _head, query, key):
    return TABLES.documents[query] == TABLES.documents[key]


def hides_whole_rows(batch, head, query, key):
    return (query > 40 * head) & (key >= 60 * batch)


def alibi(score, _batch, head, query, key):
    return score + TABLES.slopes[head] * (key - query)


def soft_cap(score, *_position):
    return 5 * torch.tanh(score / 5)


def relative(score, _batch, _head, query, key):
    return score + TABLES.relative[query - key + 200]


def operands(queries=130, keys=150, key_heads=4, dtype=torch.float32):
    query = sample(2, queries, 4, 16).transpose(1, 2)
    key, value = (sample(2, key_heads, keys, size, seed=size + 1) for size in (16, 32))
    return tuple(each.to(backends.current().device, dtype) for each in (query, key, value))


def attention(modify=None, mask=None, **options):
    def attend(query, key, value, blocks):
        return flex_attention(query, key, value, modify, blocks, **options)

    def call(function, query, key, value):
        sizes = (*query.shape[:3], key.size(2))
        return function(query, key, value, mask and create_block_mask(mask, *sizes, query.device))

    torch.compiler.reset()
    compiled = torch.compile(attend, backend="fusewire", fullgraph=True)
    return (lambda *each: call(attend, *each)), (lambda *each: call(compiled, *each))


def assert_is_eagers(eager, compiled, call):
    """Within twice eager's error against float64. Returns the activity."""
    with torch.no_grad():
        expected = eager(*call)
        exact = eager(*(each.double() for each in call))
        with recording() as activity:
            actual = compiled(*call)
    assert (actual.dtype, actual.stride()) == (expected.dtype, expected.stride())
    rounding = 4 * torch.finfo(expected.dtype).eps * exact.abs().max()
    assert (actual - exact).abs().max() <= 2 * (expected - exact).abs().max() + rounding
    assert activity.kernel_launches > 0
    assert not activity.refusals
    return activity


@pytest.mark.parametrize(
    ("modify", "mask"),
    [
        (None, None),
        (alibi, window),
        (soft_cap, same_document),
        (relative, hides_whole_rows),
    ],
)
def test_functions_of_scores_and_masks(modify, mask, backend):
    assert_is_eagers(*attention(modify, mask), operands())


@pytest.mark.backends("native", "cuda")
def test_sizes_may_change(backend):
    functions = attention(alibi, window, enable_gqa=True, scale=0.3)
    for queries, keys in (130, 150), (64, 96), (33, 49), (1, 70):
        assert_is_eagers(*functions, operands(queries, keys, key_heads=2))


@pytest.mark.backends("native", "cuda")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_dtypes(dtype, backend):
    assert_is_eagers(*attention(soft_cap, window), operands(dtype=dtype))


def test_masked_blocks_are_not_read(backend):
    query, key, value = operands()
    eager, compiled = attention(alibi, window)
    with torch.no_grad():
        expected = eager(query, key, value)[:, :, :32]
        value[:, :, 96:] = torch.nan
        torch.testing.assert_close(compiled(query, key, value)[:, :, :32], expected)


@pytest.mark.backends("native")
def test_statistics(backend):
    eager, compiled = attention(alibi, hides_whole_rows, return_lse=True)
    with torch.no_grad():
        torch.testing.assert_close(compiled(*operands()), eager(*operands()))
