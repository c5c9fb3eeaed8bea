"""Workloads with odd sizes and other layouts, which show whether the compiler's gains are general.

They can do so only while no one tunes for them. docs/performance.md names those that led to a fix.
"""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.workloads import workload

FAMILY = "held-out"
held_out = functools.partial(workload, FAMILY)


@held_out(lambda n, t, i: (t(n, 1023), t(n, 1023), t(n, 341)))
def gru_gates(from_x: Tensor, from_h: Tensor, hidden: Tensor) -> Tensor:
    x_reset, x_keep, x_new = from_x.chunk(3, 1)
    h_reset, h_keep, h_new = from_h.chunk(3, 1)
    keep = torch.sigmoid(x_keep + h_keep)
    new = torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * h_new)
    return (1.0 - keep) * new + keep * hidden


@held_out(lambda n, t, i: (t(n // 4, 20, 14, 15), t(n // 4, 20, 1, 1), t(n // 4, 20, 14, 15)))
def squeeze_excite(x: Tensor, gate: Tensor, skip: Tensor) -> Tensor:
    return F.relu6(x * F.hardsigmoid(gate) + skip)


@held_out(lambda n, t, i: (t(n * 113, 9), t(n * 113, 4).abs() + 1))
def decode_boxes(head: Tensor, anchors: Tensor) -> Tensor:
    centre = anchors[:, :2] + head[:, :2] * anchors[:, 2:]
    half = 0.5 * anchors[:, 2:] * head[:, 2:4].clamp(max=2.0).exp()
    return torch.cat([centre - half, centre + half], 1)


@held_out(lambda n, t, i: (t(n // 4, 6, 17, 40), t(240)))
def merge_heads(heads: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(heads.transpose(1, 2).flatten(2) + bias)


@held_out(lambda n, t, i: (t(n, 1000), t(n, 1000)))
def cosine_rows(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1) / (a.square().sum(-1) * b.square().sum(-1) + 1e-8).sqrt()


@held_out(lambda n, t, i: (t(n // 4, 96, 7, 6), t(96, 1, 1), t(96, 1, 1)))
def channel_layernorm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    centred = x - x.mean(1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(1, keepdim=True) + 1e-6) * w + b


@held_out(lambda n, t, i: (t(n // 4, 21, 197), t(21, 197)))
def capped_softmax(scores: Tensor, bias: Tensor) -> Tensor:
    return torch.softmax(torch.tanh(scores / 30.0) * 30.0 + bias, -1)


@held_out(lambda n, t, i: (t(n // 4, 11, 384), i(4, n // 4, 11) > 0))
def masked_mean_pool(tokens: Tensor, mask: Tensor) -> Tensor:
    weights = mask[:, :, None].to(tokens.dtype)
    return F.normalize((tokens * weights).sum(1) / weights.sum(1).clamp(min=1.0), dim=-1)


@held_out(lambda n, t, i: (t(n // 4, 13, 13, 24).permute(0, 3, 1, 2),))
def padded_blur_nhwc(x: Tensor) -> Tensor:
    return F.avg_pool2d(F.pad(F.silu(x), [1, 1, 1, 1], mode="reflect"), [3, 3], [1, 1])


@held_out(lambda n, t, i: (t(5003, 100), i(5003, n * 10), i(5003, n * 10)))
def pair_scores(table: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return F.logsigmoid(0.1 * (table[left] * table[right]).sum(-1))
