"""Random graphs of library calls, with the views, joins and writes that models put between them."""

import random

import pytest

from harness import check, whole_numbers

pytestmark = pytest.mark.backends("native", "cuda")

SEEDS = range(12)
CHANNELS = 16

# From images x and y of one size to another such image. b, c and d are the weights of a dense and
# of a depthwise convolution and of a layer, and e has one element for each channel.
STEPS = [
    "F.conv2d({x}, b, e, 1, 1)",
    "F.conv2d({x}, b[:, :, 1:2, 1:2])",
    "F.conv2d({x}, c, e, 1, 1, 1, 16)",
    "F.conv2d({x}[:, :8], b[:, 8:], None, 1, 1)",
    "F.linear({x}.permute(0, 2, 3, 1), d, e).permute(0, 3, 1, 2)",
    "(d @ {x}.flatten(2)).reshape_as({x})",
    "{x} + {y}",
    "{x} + {y}",
    "{x} * e[:, None, None]",
    "{x} + e[:, None, None]",
    "{x}.relu()",
    "{x}.add_({y} * 1)",
    "{x}.contiguous()",
    "{x}.flip(3)",
    "torch.cat([{x}[:, 5:], {y}[:, :5]], 1)",
    "F.max_pool2d({x}, 3, 1, 1)",
    "{x} - {y}.amax([2, 3], True)",
    "{x}.unflatten(1, [2, 8]).transpose(1, 2).flatten(1, 2)",
]
# More could take a value past what TF32 holds exactly.
MAX_CALLS_IN_A_ROW = 2


def random_network(chooser):
    depths = {"a": 0}
    lines = []
    while len(lines) < 12:
        step = chooser.choice(STEPS)
        recent = list(depths)[-3:]
        x, y = chooser.choice(recent), chooser.choice(list(depths))
        depth = max(depths[x], depths[y]) + (STEPS.index(step) < 6)
        if depth > MAX_CALLS_IN_A_ROW:
            step, depth = "{x}.clamp(-2, 2)", 0
        name = f"t{len(lines)}"
        lines.append(f"{name} = {step.format(x=x, y=y)}")
        depths[name] = depth
    results = {name, *chooser.sample(list(depths), 2)}
    return "\n".join([*lines, f"return {', '.join(sorted(results))}"])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_network(backend, seed):
    chooser = random.Random(seed)
    shapes = [(CHANNELS, CHANNELS, 3, 3), (CHANNELS, 1, 3, 3), (CHANNELS, CHANNELS), (CHANNELS,)]
    weights = [whole_numbers(*shape).clamp(-1, 1) for shape in shapes]
    sizes = [(chooser.randint(1, 2), 6, 9), (3, 7, 5)]
    calls = [(whole_numbers(n, CHANNELS, h, w), *weights) for n, h, w in sizes]
    check(random_network(chooser), *calls, unfused=["aten::conv2d"], signed_zeros=False)
