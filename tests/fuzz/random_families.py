"""Seeded random programs that mix the remaining families of operators with the basic ones."""

import re
from types import MappingProxyType

import torch
from random_programs import ARITHMETIC, VIEWS, WRITES, RandomProgram
from random_reductions import GATHERS, NORMALISATIONS, REDUCTIONS, RandomReductions

ROUNDING_AND_LOGIC = (
    "({x} / {n}).floor()",
    "({x} * 1.5).round()",
    "{x}.clamp(-1, {n})",
    "{x} % {n}",
    "torch.div({x}, {n}, rounding_mode='floor')",
    "({x} > 0) & ({y} < 1)",
    "({x} > {y}) ^ ({x} > 1)",
    "{x}.masked_fill({y} > 0, {n})",
    "F.leaky_relu({x}, 0.25)",
    "{x}.sign()",
)
CASTS_AND_CREATION = (
    "{x}.to(torch.bfloat16)",
    "{x}.half()",
    "{x}.float()",
    "{x}.clamp(-99, 99).to(torch.int8)",
    "{x}.type_as({y} * 0.5)",
    "torch.full_like({x}, {n})",
    "{x} + torch.arange({x}.size(-1), device={x}.device)",
    "{x}.new_ones([{n}, {x}.size(-1)])",
    "{x}.tril({d})",
    "{x}.diagonal({d})",
    "{x}.repeat([{n}, 1])",
    "{x}.unfold({d}, {n}, 1)",
    "{x}.select_scatter({y}.select({d}, 0), {d}, 1)",
)
EXACT_WINDOWS = (
    "F.pad({x}, [1, {n}], value=2.0)",
    "F.pad({x}, [{d}, {n}])",
    "F.pad({x}, [{n}, 1], mode='reflect')",
    "F.pad({x}[None], [1, 0, {n}, 1], mode='replicate')[0]",
    "F.max_pool1d({x}, {n}, 1, 1)",
    "F.max_pool2d({x}[None], {n}, 2, 1, ceil_mode=True)[0]",
    "F.interpolate({x}[None], scale_factor={n}.0)[0]",
    "F.pixel_unshuffle({x}[None, :2, :4], 2)",
)
DRAWS_AND_QUANTISING = (
    "torch.dropout({x}, 0.5, True)",
    "torch.rand_like({x})",
    "{x} + torch.randn_like({y})",
    "torch.randint_like({x}, {n} + 5)",
    "torch.fake_quantize_per_tensor_affine({x}.float(), 0.25, {n}, 0, 255)",
    "torch.quantize_per_tensor({x}.float(), 0.5, {n}, torch.quint8).dequantize()",
)
EXACT_GRADIENTS = (
    "torch.ops.aten.threshold_backward({x}, {y}, 0)",
    "torch.ops.aten.hardtanh_backward({x}, {y}, -1, 1)",
    "torch.ops.aten.select_backward({x}, [{n}] + list({x}.shape), 0, 1)",
    "torch._foreach_add([{x}, {y}], {n})[1]",
    "torch._foreach_mul([{x}, {y}], [{x}, {y}])[0]",
)

FUNCTIONS = (
    "{x}.tanh()",
    "{x}.sin()",
    "{x}.erf()",
    "(-{x}.abs()).exp()",
    "{x}.abs().log1p()",
    "{x}.abs().sqrt()",
    "torch.atan2({x}, {y}.abs() + 1)",
    "F.gelu({x})",
    "F.silu({x})",
    "F.softplus({x})",
    "F.hardswish({x})",
    "torch.lerp({x}, {y}, 0.3)",
    "torch.ops.aten.gelu_backward({x}, {y}.expand_as({x}))",
    "torch.ops.aten.tanh_backward({x}, {y}.tanh())",
    "F.smooth_l1_loss({x}, {y}.expand_as({x}), reduction='none')",
)
PRODUCTS_AND_AVERAGES = (
    "({x} * 0.1) @ {y}.t()",
    "{x}.t() @ ({y} * 0.1)",
    "F.linear({x} * 0.1, {y}, {y}[:, 0])",
    "{x} @ (c * 0.1)",
    "F.conv1d({x}[None], {y}[None, :, :{n}] * 0.1, padding=1)[0]",
    "F.conv1d({x}[None], {y}[:, None, :{n}] * 0.1, groups={x}.size(0))[0]",
    "F.conv2d({x}[None, None], {y}[None, None, :2, :{n}] * 0.1, c[:1], padding=1)[0, 0]",
    "F.scaled_dot_product_attention({x}[None, None], {y}[None, None], {y}[None, None])[0, 0]",
    "F.avg_pool1d({x}, {n}, 1, 1)",
    "F.adaptive_avg_pool2d({x}[None], [2, {n}])[0]",
    "F.interpolate({x}[None], scale_factor=2.0, mode='linear')[0]",
    "({x} * 0.1).cumsum({d})",
)


class RandomExact(RandomProgram):
    """Its results must have eager's bits."""

    _WEIGHTS = MappingProxyType(
        {
            ARITHMETIC: 4,
            VIEWS: 5,
            WRITES: 1,
            ROUNDING_AND_LOGIC: 3,
            CASTS_AND_CREATION: 4,
            EXACT_WINDOWS: 4,
            DRAWS_AND_QUANTISING: 2,
            EXACT_GRADIENTS: 1,
        }
    )


class RandomInexact(RandomReductions):
    _WEIGHTS = MappingProxyType(
        {
            ARITHMETIC: 4,
            VIEWS: 5,
            WRITES: 1,
            REDUCTIONS: 2,
            NORMALISATIONS: 2,
            GATHERS: 1,
            EXACT_WINDOWS: 2,
            FUNCTIONS: 4,
            PRODUCTS_AND_AVERAGES: 7,
        }
    )
    _ROUNDS_DIFFERENTLY = re.compile(
        RandomReductions._ROUNDS_DIFFERENTLY.pattern
        + r"|tan|sin|erf|exp\(|log|sqrt|[gs][ei]lu|softplus|swish|lerp|@|linear|conv|attention|avg"
    )

    def _random_call(self, dtype):
        return super()._random_call(torch.float32)
