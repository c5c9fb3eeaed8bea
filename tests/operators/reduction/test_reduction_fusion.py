"""Reductions among other operators, and under autocast."""

import pytest
import torch
from reduction_checks import sweep

from harness import check, sample, stock

ONE_KERNEL = [
    "F.layer_norm(a + b, [37], c, c).relu()",
    "F.rms_norm(a + b, [37], c) * b",
    "F.softmax(a * 0.125 + c, -1) * b",
    "F.log_softmax(a - b, 1) + 1",
    "F.normalize(a + b, dim=-1) * c",
    "F.silu(torch.group_norm(a + b, 2))",
    "F.relu(torch.instance_norm(a + b, None, None, None, None, True, 0.1, 1e-5, True))",
    "F.cosine_similarity(a + 1, b, -1) * 2",
    "(a - a.mean(-1, True)) * torch.rsqrt(a.var([-1], False, True) + 1e-5)",
    "d = a - a.mean(-1, True)\nreturn d / ((d * d).mean(-1, True) + 1e-5).sqrt() * c",
    "e = (a - a.amax(1, True)).exp()\nreturn e / e.sum(1, True)",
    "h = a + b\nreturn h, F.layer_norm(h, [37])",
    "torch.native_layer_norm(a + b, [37], c, c, 1e-5)",
    "(a * b).sum(-1).tanh()",
    "(a * b).argmax(-1) + 1",
]


@pytest.mark.parametrize("source", ONE_KERNEL)
@pytest.mark.backends("native", "simulated_gpu", "cuda")
def test_neighbours_share_one_kernel(backend, source):
    call = (sample(3, 6, 37), sample(3, 6, 37, seed=1), sample(37, seed=2))
    report = check(source, call, min_group_size=None)
    assert report.calls[0].kernel_launches == 1


@sweep
def test_reductions_read_the_values_of_their_time(backend):
    source = """
        x = a * 2
        before = x.softmax(1)
        total = x.sum(1, True)
        x.sub_(total)
        total.mul_(3)
        return before, total, x.max(1)
    """
    check(source, (sample(3, 37),))


@sweep
@pytest.mark.parametrize(
    ("operator", "source"),
    [
        ("sum", "(a * 2).sum(1)"),
        ("prod", "(a * 2).prod(1)"),
        ("mean", "(a * 2).mean(1)"),
        ("softmax", "(a * 2).softmax(1)"),
        ("logsumexp", "(a * 2).logsumexp([1])"),
        ("layer_norm", "torch.layer_norm(a * 2, [7])"),
        ("linalg_norm", "torch.linalg.norm(a * 2)"),
        ("mse_loss", "torch._C._nn.mse_loss(a * 2, a)"),
        ("huber_loss", "torch._C._nn.huber_loss(a * 2, a)"),
    ],
)
def test_autocast(backend, operator, source):
    with torch.autocast(backend.device, dtype=torch.bfloat16):
        # TorchScript has its own rules for autocast, which differ from eager's.
        call = (sample(3, 7, dtype=torch.bfloat16).abs(),)
        check(source, call, reference=stock(source), unfused=[f"aten::{operator}"])
