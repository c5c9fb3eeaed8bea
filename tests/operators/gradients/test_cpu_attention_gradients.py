"""The CPU's flash attention as a training step calls it."""

import functools
import math
from pathlib import Path

import pytest
import torch
from reduction_checks import check_accuracy

import harness
from harness import Steps, sample
from harness.scripting import python_function

pytestmark = pytest.mark.backends("interpreter", "sse2", "avx2", "avx512", "simulated_gpu")

# The simulated GPU has products of its own, and a softmax between them.
check = functools.partial(harness.check, signed_zeros=False, steps=Steps.EITHER)

FLASH = "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"


def heads(count, positions, features, seed, dtype=torch.float32):
    return sample(2, positions, count, features, seed=seed, dtype=dtype).transpose(1, 2)


def both_passes(is_causal=False, options=""):
    return f"""
        out, statistics = {FLASH}(a, b, c, 0.0, {is_causal}{options})
        gradients = {FLASH}_backward(d, a, b, c, out, statistics, 0.0, {is_causal}{options})
        return out, statistics, gradients[0], gradients[1], gradients[2]
    """


def operands(queries, keys, features, count=2, shared=2, dtype=torch.float32):
    sizes = (count, queries), (shared, keys), (shared, keys), (count, queries)
    return tuple(heads(*each, features, seed, dtype) for seed, each in enumerate(sizes))


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("sizes", [(1, 5, 3), (19, 23, 16), (70, 140, 20)], ids=str)
def test_both_passes(backend, sizes, is_causal):
    check(both_passes(is_causal), operands(*sizes))


def test_grouped_heads_and_a_scale_in_float64(backend):
    call = operands(21, 30, 8, count=6, dtype=torch.float64)
    check(both_passes(options=", scale=0.3"), call)


@pytest.mark.parametrize("shape", [(21, 30), (2, 1, 1, 30), (2, 2, 21, 30)], ids=str)
def test_masks(backend, shape):
    mask = sample(*shape).masked_fill(sample(*shape, dtype=torch.bool, seed=1), -math.inf)
    mask[0] = -math.inf
    check(both_passes(options=", attn_mask=e"), (*operands(21, 30, 8), mask))


@pytest.mark.backends("native")
def test_sizes_change(backend):
    calls = [operands(n, n, 64) for n in (40, 41, 60, 130)]
    report = check(both_passes(is_causal=True), *calls, steps=Steps.KERNELS)
    assert report.calls[-1].plans == 0


@pytest.mark.backends("avx2", "avx512")
@pytest.mark.parametrize("is_causal", [False, True])
def test_accuracy_of_long_sequences(backend, is_causal):
    call = operands(600, 600, 64)
    saved = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*call[:3], 0.0, is_causal)
    forward = f"{FLASH}(a, b, c, 0.0, {is_causal})"
    check_accuracy(
        [forward, f"{FLASH}_backward(d, a, b, c, e, f, 0.0, {is_causal})"], (*call, *saved)
    )


@pytest.mark.backends("native")
@pytest.mark.skipif(
    "amx_bf16" in Path("/proc/cpuinfo").read_text(), reason="ATen keeps bfloat16 there"
)
@pytest.mark.parametrize(
    ("dtype", "options"),
    [(torch.bfloat16, "True"), (torch.float16, "False, attn_mask=g, scale=0.2")],
    ids=["bfloat16", "float16"],
)
def test_half_precision_with_grouped_heads(backend, dtype, options):
    call = operands(70, 140, 32, count=4, dtype=dtype)
    mask = sample(70, 140, dtype=dtype).masked_fill(sample(70, 140, dtype=torch.bool), -math.inf)
    forward = f"{FLASH}(a, b, c, 0.0, {options})"
    saved = python_function(forward, 7)(*call, None, None, mask)
    backward = f"{FLASH}_backward(d, a, b, c, e, f, 0.0, {options})"
    check_accuracy([forward, backward], (*call, *saved, mask))
