"""What only a real GPU has: streams, graph capture, and operands on two devices."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fusewire import _testing
from harness import environment, fresh, recording, sample
from harness.scripting import prepare

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def function(x, y):
    return (x * y + 1).relu()


def warmed_up(*arguments):
    fused = fresh(function)
    with recording() as activity:
        for _ in range(2):
            fused(*arguments)
    assert activity.kernel_launches == 1
    return fused


def test_a_kernel_runs_on_the_current_stream():
    x = torch.zeros(1000, device="cuda")
    fused = warmed_up(x, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # A kernel on another stream would overtake the fill.
        x.fill_(3)
        assert fused(x, x).eq(10).all()


def test_a_cuda_graph_replays_a_kernel():
    x = torch.zeros(1000, device="cuda")
    fused, graph = warmed_up(x, x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fused(x, x)
    x.fill_(3)
    graph.replay()
    assert result.eq(10).all()


@pytest.mark.parametrize("is_async", [0, 1])
def test_nothing_is_compiled_while_a_graph_is_captured(is_async):
    x = torch.zeros(3, 333 + is_async, device="cuda")
    fused, graph = fresh(function), torch.cuda.CUDAGraph()
    fused(x, x)
    with environment(FUSEWIRE_ASYNC=is_async), recording() as activity, torch.cuda.graph(graph):
        result = fused(x, x)
        _testing.finish_background_jobs()
    assert (activity.plans, activity.kernels_compiled, activity.fallback_calls) == (0, 0, 1)
    x.fill_(3)
    graph.replay()
    assert result.eq(10).all()

    fused(x, x)
    _testing.finish_background_jobs()
    with recording() as activity:
        assert fused(x, x).eq(10).all()
    assert activity.fused_calls == 1


def test_a_kernel_that_loads_in_the_background_does_not_break_a_capture():
    x = torch.zeros(3, 555, device="cuda")
    graph, copies = torch.cuda.CUDAGraph(), [fresh(function) for _ in range(30)]
    with environment(FUSEWIRE_ASYNC=1):
        for size, fused in enumerate(copies):
            for _ in range(2):
                fused(x[0, size:], x[0, size:])
    with recording() as activity, torch.cuda.graph(graph):
        result = x + 1
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_testing.finish_background_jobs).result()
    assert activity.kernels_compiled > 0
    graph.replay()
    assert result.eq(1).all()


def layers(x, weight):
    hidden = torch.dropout((x @ weight).softmax(0), 0.5, True)
    return (hidden @ weight).sum() + hidden.amax(1)


def test_a_cuda_graph_replays_products_workspaces_and_draws():
    x, weight = sample(5000, 64).cuda(), sample(64, 64, seed=1).cuda()
    fused, graph, side = fresh(layers), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            fused(x, weight)
    with recording() as activity, torch.cuda.graph(graph):
        result = fused(x, weight)
    assert activity.fused_calls == 1
    assert activity.kernel_launches >= 2
    for seed in range(3):
        x.copy_(sample(5000, 64, seed=seed))
        torch.manual_seed(seed)
        graph.replay()
        torch.manual_seed(seed)
        torch.testing.assert_close(result, layers(x, weight), rtol=1e-4, atol=1e-4)


def test_streams_that_run_at_once_have_workspaces_of_their_own():
    def standardised(x):
        return (x - x.mean(0)).square().sum() + x.amax(1)

    fused, streams = fresh(standardised), [torch.cuda.Stream() for _ in range(4)]
    inputs = [sample(20_000, 64, seed=seed).cuda() for seed in range(4)]
    expected = [[fused(x) for _ in range(3)][-1] for x in inputs]
    torch.cuda.synchronize()
    results = []
    with recording() as activity:
        for _ in range(50):
            for stream, x in zip(streams, inputs, strict=True):
                with torch.cuda.stream(stream):
                    results.append(fused(x))
    torch.cuda.synchronize()
    assert activity.fused_calls == len(results)
    assert all(torch.equal(result, expected[i % 4]) for i, result in enumerate(results))


def test_a_zero_dimensional_cpu_tensor_is_an_operand():
    x = sample(37).cuda()
    fused = warmed_up(x, torch.tensor(2.0))
    for gain in (torch.tensor(2.0), torch.tensor(-0.5)):
        assert torch.equal(fused(x, gain), function(x, gain))


def test_operands_on_two_devices_raise():
    x = sample(37).cuda()
    fused = warmed_up(x, x)
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        fused(x, x.cpu())
    assert torch.equal(fused(x, x), function(x, x))


def test_one_function_serves_both_devices():
    x = sample(37).cuda()
    fused = warmed_up(x, x)
    for tensor in (x.cpu(), x, x.cpu()):
        assert torch.equal(fused(tensor, tensor), function(tensor, tensor))


def test_more_elements_than_32_bits_count():
    x = torch.ones(2**31 + 37, dtype=torch.int8, device="cuda")
    x[-1] = 3
    result = warmed_up(x, x)(x, x)
    assert result[-1] == 10
    assert result[:-1].eq(2).all()


@pytest.mark.parametrize(
    "expression",
    [
        "(a + 1).amax(1)",
        "(a + 1).amax(0)",
        "(a * 2).flatten().argmax()",
        "(a > 0).sum()",
        "(a.t() + 1).contiguous()[-40:]",
        "a[b] + 1",
        "(a + 1).index_add(0, b, a[b])[-40:]",
        "(a + 1).cumsum(1, dtype=torch.int8)[-40:]",
    ],
)
def test_each_kind_of_kernel_passes_32_bits_after_it_has_seen_small_sizes(expression):
    def call_with(rows):
        a = torch.zeros(rows, 1025, dtype=torch.int8, device="cuda")
        a[-1, -3], a[rows // 2, 7] = 5, 2
        return a, torch.tensor([rows - 1, 0, rows // 2], device="cuda")

    eager, fused = prepare(expression, call_with(4))
    for rows in (50, 50, 70, 2**21 + 3):
        arguments = call_with(rows)
        with recording() as activity:
            result = fused(*arguments).clone()
        assert torch.equal(result, eager(*arguments))
    assert activity.kernel_launches > 0
    del arguments
    torch.cuda.empty_cache()
