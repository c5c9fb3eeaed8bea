"""Scriptable functions of the kinds that models spend their memory traffic on.

A workload's main tensor has about `rows * 1024` elements. `SIZES` gives `rows` for the three
regimes: call overhead, cache, and main memory.
"""

import dataclasses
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

    def make_inputs(self, rows: int, device: str, dtype: torch.dtype) -> Arguments:
        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, device=device).to(dtype)

        def index(high: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
            return torch.randint(high, shape, device=device, dtype=dtype)

        return self.recipe(rows, normal, index)


WORKLOADS: dict[str, Workload] = {}


def workload(recipe: Recipe) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        WORKLOADS[function.__name__] = Workload(function, recipe)
        return function

    return register


@workload(lambda n, t, i: (t(n, 1024), t(1024)))
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    y = x + bias
    return 0.5 * y * (1.0 + torch.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


@workload(lambda n, t, i: (t(n, 1024), t(n, 1024)))
def mish_residual(x: Tensor, skip: Tensor) -> Tensor:
    return x * torch.tanh(F.softplus(x)) + skip


@workload(lambda n, t, i: (t(n, 1024), t(n, 1024), t(n, 256)))
def lstm_gates(from_x: Tensor, from_h: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    enter, forget, new, out = (from_x + from_h).chunk(4, 1)
    cell = torch.sigmoid(forget) * cell + torch.sigmoid(enter) * torch.tanh(new)
    return torch.sigmoid(out) * torch.tanh(cell), cell


@workload(lambda n, t, i: (t(n, 2048),))
def swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return F.silu(gate) * value


@workload(lambda n, t, i: (t(n, 1024), t(n, 1024), t(n, 1024), t(n, 1024).abs(), 1e-3))
def adam_update(
    p: Tensor, g: Tensor, m: Tensor, v: Tensor, lr: float
) -> tuple[Tensor, Tensor, Tensor]:
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    return p - lr * m / (v.sqrt() + 1e-8), m, v


@workload(lambda n, t, i: (t(n, 2), t(n, 2).abs() + 1, t(1024, 2), t(1024, 2).abs() + 1))
def box_iou(a_low: Tensor, a_size: Tensor, b_low: Tensor, b_size: Tensor) -> Tensor:
    low = torch.maximum(a_low[:, None], b_low)
    high = torch.minimum((a_low + a_size)[:, None], b_low + b_size)
    side = (high - low).clamp(min=0.0)
    overlap = side[:, :, 0] * side[:, :, 1]
    areas = (a_size[:, 0] * a_size[:, 1])[:, None] + b_size[:, 0] * b_size[:, 1]
    return overlap / (areas - overlap)


@workload(
    lambda n, t, i: (t(n // 4, 8, 8, 64).permute(0, 3, 1, 2), t(64), t(64).abs() + 1, t(64), t(64))
)
def batchnorm_hardswish_nhwc(x: Tensor, mean: Tensor, var: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.hardswish(F.batch_norm(x, mean, var, w, b))


@workload(lambda n, t, i: (t(n, 1024), t(1024, n)))
def add_transposed(x: Tensor, y: Tensor) -> Tensor:
    return torch.relu(x + y.t())


@workload(lambda n, t, i: (t(n, 8, 128), t(n, 1, 128), t(n, 1, 128)))
def rotary(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return q * cos + torch.cat([-q[..., 64:], q[..., :64]], -1) * sin


@workload(lambda n, t, i: (i(256, n, 340, 3, dtype=torch.uint8), t(3, 1, 1), t(3, 1, 1).abs() + 1))
def image_to_planes(image: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return ((image.permute(2, 0, 1).to(mean.dtype) / 255.0 - mean) / std).contiguous()
