"""Seeded random convolutional programs, in which layouts could show: views, aliases and draws.

They start from small whole numbers, so that pooling finds the same maxima in any order of sums.
"""

from types import MappingProxyType

import torch
from random_programs import RandomProgram

from harness import whole_numbers

# The argument a is a batch of images. b holds filters, and c one number for each channel.
CONVOLUTIONS = (
    "F.conv2d({x}, b, c, 1, 1)",
    "F.conv2d({x}, b, None, {n}, 1)",
    "F.conv2d({x}, b[:, :, :1, :1])",
    "F.conv2d({x}, b[:, :1], c, 1, 1, 1, len(c))",
    "F.conv2d({x}, b[:1], None, 1, 1)",
    "F.conv2d({x}[:, :1], b[:, :1], c, 1, 1)",
    "F.conv2d({x}, {y})",
    "F.conv_transpose2d({x}, b, c, 1, 1)",
    "F.conv1d({x}.flatten(2), b[:, :, 0], c)",
)
LAYERS = (
    "{x}.relu()",
    "{x} + {y}",
    "{x} * {y}.detach().sign()",
    "{x} * c[:, None, None]",
    "{x} * torch.stack([c, -c]).view(2, 1, -1, 1, 1)",
    "torch.where({x} > 0, {x}, {y})",
    "{x}.clamp(-2, 2)",
    "{x}.double()",
    "{x}.clone()",
    "torch.cat([{x}, {y}], {d})",
    "F.pad({x}, [1, {d}, {e}, 0])",
    "F.prelu({x}, c)",
    "F.interpolate({x}, scale_factor=2.0)",
    "{x}.sum([{d}], True)",
    "{x}.sum([2, 3], True)",
    "{x}.sum({d})",
)
POOLING = (
    "F.max_pool2d({x}, {n})",
    "F.max_pool2d({x}, 3, 1, 1)",
    "F.max_pool2d({x}, 2, return_indices=True)[1]",
    "F.max_unpool2d(*F.max_pool2d({x}, 2, return_indices=True), 2)",
    "F.avg_pool2d({x}, 2)",
    "F.adaptive_max_pool2d({x}, 1)",
    "torch.func.grad(lambda t: F.max_pool2d(t, 2).square().sum())({x})",
)
DRAWS = (
    "F.dropout({x}, 0.5)",
    "F.dropout2d({x}, 0.5)",
    "torch.native_dropout({x}, 0.5, True)[0]",
    "{x} + torch.randint_like({x}, 3)",
    "torch.bernoulli(({x} > 0) * 0.5)",
)
ALIASES = (
    "{x}.detach()",
    "{x}.detach()",
    "{x}.flatten(1)",
    "{x}.view(-1)",
    "{x}.view_as({y})",
    "{x}.permute(0, 2, 3, 1)",
    "{x}.transpose(2, 3)",
    "{x}[:, :, 1:]",
    "{x}[:1]",
    "{x}[None]",
    "{x}.as_strided([{n}], [{n}])",
    "{x}.contiguous()",
    "{x}.contiguous(memory_format=torch.channels_last)",
    "{x}.relu_()",
    "{x}.mul_(-1)",
)

_LARGEST_VALUE = 1 << 10  # TF32 holds whole numbers up to here.


class RandomImages(RandomProgram):
    _WEIGHTS = MappingProxyType({CONVOLUTIONS: 6, LAYERS: 6, POOLING: 2, DRAWS: 2, ALIASES: 5})
    _OPERANDS = "a"

    def _random_call(self, dtype):
        batch, channels = self._random.randint(1, 3), self._random.choice([1, 2, 4, 4, 16])
        height, width = self._random.choice([(4, 6), (5, 5), (6, 7), (2, 4)])
        layout = self._random.choice([torch.contiguous_format] * 4 + [torch.channels_last])
        return lambda: (
            whole_numbers(batch, channels, height, width).clone(memory_format=layout),
            whole_numbers(channels, channels, 3, 3).clamp(-1, 1),
            whole_numbers(channels),
        )

    @staticmethod
    def _is_tame(tensor):
        return RandomProgram._is_tame(tensor) and bool((tensor.abs() <= _LARGEST_VALUE).all())
