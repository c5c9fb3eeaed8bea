"""Scriptable functions of the kinds that models spend their memory traffic on.

A workload's main tensor has about `rows * 1024` elements. `SIZES` gives `rows` for the three
regimes: call overhead, cache, and main memory.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SIZES = {
    "cpu": {"small": 4, "medium": 128, "large": 6144},
    "cuda": {"small": 4, "medium": 2048, "large": 131072},
}

Function = Callable[..., Any]
Arguments = tuple[Any, ...]
# Gets `rows`, a maker of normal tensors, and a maker of index tensors.
Recipe = Callable[[int, Callable[..., Tensor], Callable[..., Tensor]], Arguments]


@dataclasses.dataclass(frozen=True)
class Workload:
    function: Function
    recipe: Recipe
    family: str

    def make_inputs(self, rows: int, device: str, dtype: torch.dtype) -> Arguments:
        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, device=device).to(dtype)

        def index(high: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
            return torch.randint(high, shape, device=device, dtype=dtype)

        return self.recipe(rows, normal, index)


WORKLOADS: dict[str, Workload] = {}


def workload(family: str, recipe: Recipe) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        WORKLOADS[function.__name__] = Workload(function, recipe, family)
        return function

    return register


pointwise = functools.partial(workload, "pointwise")
reduction = functools.partial(workload, "reduction")
indexing = functools.partial(workload, "indexing")


@pointwise(lambda n, t, i: (t(n, 1024), t(1024)))
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    y = x + bias
    return 0.5 * y * (1.0 + torch.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


@pointwise(lambda n, t, i: (t(n, 1024), t(n, 1024)))
def mish_residual(x: Tensor, skip: Tensor) -> Tensor:
    return x * torch.tanh(F.softplus(x)) + skip


@pointwise(lambda n, t, i: (t(n, 1024), t(n, 1024), t(n, 256)))
def lstm_gates(from_x: Tensor, from_h: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    enter, forget, new, out = (from_x + from_h).chunk(4, 1)
    cell = torch.sigmoid(forget) * cell + torch.sigmoid(enter) * torch.tanh(new)
    return torch.sigmoid(out) * torch.tanh(cell), cell


@pointwise(lambda n, t, i: (t(n, 2048),))
def swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return F.silu(gate) * value


@pointwise(lambda n, t, i: (t(n, 1024), t(n, 1024), t(n, 1024), t(n, 1024).abs(), 1e-3))
def adam_update(
    p: Tensor, g: Tensor, m: Tensor, v: Tensor, lr: float
) -> tuple[Tensor, Tensor, Tensor]:
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    return p - lr * m / (v.sqrt() + 1e-8), m, v


@pointwise(lambda n, t, i: (t(n, 2), t(n, 2).abs() + 1, t(1024, 2), t(1024, 2).abs() + 1))
def box_iou(a_low: Tensor, a_size: Tensor, b_low: Tensor, b_size: Tensor) -> Tensor:
    low = torch.maximum(a_low[:, None], b_low)
    high = torch.minimum((a_low + a_size)[:, None], b_low + b_size)
    side = (high - low).clamp(min=0.0)
    overlap = side[:, :, 0] * side[:, :, 1]
    areas = (a_size[:, 0] * a_size[:, 1])[:, None] + b_size[:, 0] * b_size[:, 1]
    return overlap / (areas - overlap)


@pointwise(
    lambda n, t, i: (t(n // 4, 8, 8, 64).permute(0, 3, 1, 2), t(64), t(64).abs() + 1, t(64), t(64))
)
def batchnorm_hardswish_nhwc(x: Tensor, mean: Tensor, var: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.hardswish(F.batch_norm(x, mean, var, w, b))


@pointwise(lambda n, t, i: (t(n, 1024), t(1024, n)))
def add_transposed(x: Tensor, y: Tensor) -> Tensor:
    return torch.relu(x + y.t())


@pointwise(lambda n, t, i: (t(n, 8, 128), t(n, 1, 128), t(n, 1, 128)))
def rotary(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return q * cos + torch.cat([-q[..., 64:], q[..., :64]], -1) * sin


@pointwise(lambda n, t, i: (i(256, n, 340, 3, dtype=torch.uint8), t(3, 1, 1), t(3, 1, 1).abs() + 1))
def image_to_planes(image: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return ((image.permute(2, 0, 1).to(mean.dtype) / 255.0 - mean) / std).contiguous()


@reduction(lambda n, t, i: (t(n, 1024), t(n, 1024), t(1024), t(1024)))
def residual_layernorm(x: Tensor, skip: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.layer_norm(x + skip, [1024], w, b)


@reduction(lambda n, t, i: (t(n, 1024), t(1024)))
def rmsnorm(x: Tensor, w: Tensor) -> Tensor:
    y = x.float()
    return w * (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


@reduction(lambda n, t, i: (t(n // 4, 16, 256), i(8, n // 4, 1, 256) == 0))
def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    return torch.softmax((scores * 0.125).masked_fill(mask, -1e4), -1)


@reduction(lambda n, t, i: (t(max(n // 32, 1), min(n, 32) * 1024), i(4096, max(n // 32, 1))))
def token_loss(logits: Tensor, target: Tensor) -> Tensor:
    return -torch.log_softmax(logits.float() / 0.7, -1).gather(1, target[:, None]).squeeze(1)


@reduction(lambda n, t, i: (t(max(n // 32, 1), 32, min(n, 32), 32), t(32), t(32)))
def groupnorm_silu(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.silu(F.group_norm(x, 8, w, b))


@reduction(lambda n, t, i: (t(n, 1024), t(n, 1024)))
def relu_bias_gradient(grad: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    masked = grad * (y > 0)
    return masked, masked.sum(0)


@reduction(lambda n, t, i: (t(n, 1024), t(n, 1024)))
def huber_mean(x: Tensor, y: Tensor) -> Tensor:
    d = (x - y).abs()
    return torch.where(d < 1.0, 0.5 * d * d, d - 0.5).mean()


@reduction(lambda n, t, i: (t(n, 3), t(340, 3)))
def nearest_distance(points: Tensor, centres: Tensor) -> Tensor:
    return (points[:, None] - centres).square().sum(-1).amin(1).sqrt()


@indexing(lambda n, t, i: (i(8192, n), t(8192, 1024), t(n, 1024), t(1024), t(1024)))
def embedding_layernorm(
    ids: Tensor, table: Tensor, position: Tensor, w: Tensor, b: Tensor
) -> Tensor:
    return F.layer_norm(F.embedding(ids, table) + position, [1024], w, b)


@indexing(lambda n, t, i: (t(n * 2, 3), i(n * 2, n * 32), i(n * 2, n * 32), t(32).abs()))
def radial_messages(position: Tensor, source: Tensor, target: Tensor, centres: Tensor) -> Tensor:
    edge = position.index_select(0, source) - position.index_select(0, target)
    length = (edge.square().sum(-1, keepdim=True) + 1e-6).sqrt()
    message = torch.exp(-2.0 * (length - centres).square()) * (torch.cos(length * 0.5) + 1.0)
    total = torch.zeros([position.size(0), 32], dtype=message.dtype, device=message.device)
    return total.index_add(0, target, message)


@indexing(lambda n, t, i: (t(n // 4, 4, 32, 32), t(4, 1, 1)))
def bias_relu_maxpool(x: Tensor, bias: Tensor) -> Tensor:
    return F.max_pool2d(torch.relu(x + bias), [3, 3], [2, 2], [1, 1])


@indexing(lambda n, t, i: (t(n // 4, 2, 16, 16), t(n // 4, 2, 32, 32)))
def upsample_concat(coarse: Tensor, skip: Tensor) -> Tensor:
    return F.leaky_relu(torch.cat([F.interpolate(coarse, scale_factor=2.0), skip], 1), 0.1)
