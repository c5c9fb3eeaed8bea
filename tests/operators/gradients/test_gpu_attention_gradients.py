"""Attention within a training step on a GPU: by cuDNN, or else if it is short by products."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import fusewire
from harness import recording, sample

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

BATCH, POSITIONS, HEADS, FEATURES = 2, 64, 4, 32


@pytest.fixture(autouse=True)
def _by_cudnn():
    torch.compiler.reset()
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        yield


def layers(x, mask, dropout, is_causal, key_heads):
    for _ in range(2):
        heads = (x * 0.5).unflatten(-1, (-1, FEATURES)).transpose(1, 2)
        query, key, value = heads, heads[:, :key_heads].cos(), heads[:, -key_heads:]
        seen = F.scaled_dot_product_attention(
            query, key, value, mask, dropout, is_causal, enable_gqa=key_heads < HEADS
        )
        x = x + F.dropout(seen.transpose(1, 2).flatten(2), dropout)
    return x


def step(function, x, *options):
    result = function(x, *options)
    (gradient,) = torch.autograd.grad(result, x, x.detach().sin())
    return result, gradient, torch.rand(3, device="cuda")


def sequences():
    return sample(BATCH, POSITIONS, HEADS * FEATURES).cuda().half().requires_grad_()


def assert_alike(actual, expected, epsilons=4):
    """The gradient is summed in any order, in eager too. Other dropout would change whole units."""
    for ours, theirs in zip(actual, expected, strict=True):
        allowed = epsilons * torch.finfo(ours.dtype).eps * theirs.abs().max().item()
        torch.testing.assert_close(ours, theirs, atol=allowed, rtol=0, check_stride=True)


@pytest.mark.parametrize("dropout", [0.0, 0.25])
@pytest.mark.parametrize("kind", ["plain", "masked", "causal", "grouped"])
def test_each_pass_is_one_graph_with_eagers_numbers(kind, dropout):
    mask = sample(BATCH, 1, POSITIONS, POSITIONS).cuda().half() if kind == "masked" else None
    call = (sequences(), mask, dropout, kind == "causal", 2 if kind == "grouped" else HEADS)
    fused = torch.compile(layers, backend="fusewire")
    with recording() as activity:
        for seed in range(8):
            torch.manual_seed(seed)
            expected = step(layers, *call)
            torch.manual_seed(seed)
            assert_alike(step(fused, *call), expected)
    assert (activity.refusals, activity.fused_calls) == ({}, 16)
    assert activity.gpu_library_calls == 32
    assert activity.graph_launches > 0


def test_a_users_own_capture_draws_new_numbers_on_each_replay():
    call = (sequences(), None, 0.25, False, HEADS)
    results = []
    for function in (layers, torch.compile(layers, backend="fusewire")):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            function(*call)
        with recording() as activity, torch.cuda.graph(graph, stream=stream):
            result = function(*call)
        torch.manual_seed(0)
        results.append([])
        for _ in range(2):
            graph.replay()
            results[-1].append(result.detach().clone())
    assert activity.gpu_library_calls == 2
    assert not torch.equal(*results[1])
    assert_alike(results[1], results[0])


@pytest.mark.parametrize(
    ("kernel", "dtype", "kind"),
    [
        (SDPBackend.FLASH_ATTENTION, torch.bfloat16, "plain"),
        (SDPBackend.FLASH_ATTENTION, torch.float16, "causal"),
        (SDPBackend.FLASH_ATTENTION, torch.float16, "grouped"),
        (SDPBackend.EFFICIENT_ATTENTION, torch.float32, "plain"),
        (SDPBackend.EFFICIENT_ATTENTION, torch.float32, "causal"),
        (SDPBackend.EFFICIENT_ATTENTION, torch.float32, "masked"),
        (SDPBackend.EFFICIENT_ATTENTION, torch.bfloat16, "masked"),
    ],
    ids=str,
)
@pytest.mark.parametrize("positions", [40, 1000])
def test_other_kernels(kernel, dtype, kind, positions):
    mask = None
    if kind == "masked":
        mask = sample(BATCH, 1, positions, positions).to("cuda", dtype)
        mask[:, :, 3] = mask[..., 5] = torch.finfo(dtype).min
    x = sample(BATCH, positions, HEADS * FEATURES).to("cuda", dtype).requires_grad_()
    call = (x, mask, 0.0, kind == "causal", 2 if kind == "grouped" else HEADS)
    fused = torch.compile(layers, backend="fusewire")
    with sdpa_kernel(kernel):
        expected = step(layers, *call)[:2]
        with recording() as activity:
            assert_alike(step(fused, *call)[:2], expected, 16 if dtype == torch.float32 else 4)
        # ATen's backward pass takes what ours saved.
        result = fused(*call)
        with fusewire.enabled(False), torch.autograd.set_multithreading_enabled(False):
            gradients = torch.autograd.grad(result, x, x.detach().sin())
    assert_alike(gradients, expected[1:], 16 if dtype == torch.float32 else 4)
    assert bool(activity.refusals) == (positions == 1000)
