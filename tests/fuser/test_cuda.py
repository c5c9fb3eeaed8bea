"""What only a real GPU has: streams, graph capture, and operands on two devices."""

import pytest
import torch

from harness import fresh, recording, sample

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
