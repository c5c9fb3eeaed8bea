"""Seeded random chains of views, joins and arithmetic, through the schedulers and back ends."""

import random

import pytest
import torch
from view_checks import LAYOUTS_WITH_CHANNELS_LAST, check_exactly, laid_out

CHAINS = 40
MAX_ELEMENTS = 20_000


def random_step(rng, rank):
    """An expression of `x`, and perhaps of the earlier `y`. Eager may reject it."""
    dim, other = rng.randrange(max(rank, 1)), rng.randrange(max(rank, 1))
    small, signed = rng.randint(1, 3), rng.randint(-3, 3)
    before = ":, " * dim
    return rng.choice(
        [
            "x * 2 + 1",
            "x + y",
            "x.contiguous()",
            "x.double().float()",
            f"x.transpose({dim}, {other})",
            f"x.movedim({dim}, {other})",
            f"x.unsqueeze({dim})",
            f"x.unsqueeze({dim}).expand([-1] * {dim} + [{small}] + [-1] * {rank - dim})",
            f"x[{before}{signed}:]",
            f"x[{before}:{signed or 5}]",
            f"x[{before}{small - 1}::{small + 1}]",
            f"x[{before}{signed}]",
            f"x.flatten({min(dim, other)}, {max(dim, other)})",
            f"x.unflatten({dim}, {rng.choice([[2, -1], [-1, 2], [-1, 3]])})",
            f"x.reshape(-1, x.size({dim}))",
            f"x.reshape(x.size({dim}), -1)",
            f"x.chunk({small + 1}, {dim})[{rng.choice([0, -1])}]",
            f"x.diagonal({signed // 2}, {dim}, {other})",
            f"x.unfold({dim}, {small}, {rng.randint(1, 2)})",
            f"x.flip({dim})",
            f"x.roll({signed}, {dim})",
            f"x.repeat({[small if each == dim else 1 for each in range(rank)]})",
            f"x.tril({signed})",
            f"torch.{rng.choice(['pixel_shuffle', 'pixel_unshuffle'])}(x, 2)",
            f"torch.cat([x, -x], {dim})",
            f"torch.cat([x[{before}1:] * 3, y, x], {dim})",
            f"torch.stack([x, x * x], {rng.randint(0, rank)})",
        ]
    )


def random_chain(rng, inputs):
    """Source that eager accepts for each of `inputs`, with few and some elements at every step."""
    values = [[tensor] for tensor in inputs]
    lines = ["v0 = a"]
    for _ in range(rng.randint(4, 12)):
        step, earlier = random_step(rng, values[0][-1].dim()), rng.randrange(len(lines))
        try:
            results = [eval(step, {"torch": torch, "x": v[-1], "y": v[earlier]}) for v in values]
        except (RuntimeError, IndexError):
            continue
        if all(0 < result.numel() <= MAX_ELEMENTS and result.dim() <= 6 for result in results):
            lines.append(f"x, y = v{len(lines) - 1}, v{earlier}\nv{len(lines)} = {step}")
            for chain, result in zip(values, results, strict=True):
                chain.append(result)
    last = len(lines) - 1
    return "\n".join([*lines, f"return v{last} + 1, v{rng.randint(0, last)}"])


@pytest.mark.backends("native", "simulated_gpu", "cuda")
@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("seed", range(CHAINS))
def test_random_chain(seed):
    rng = random.Random(seed)
    rank, layout = rng.randint(1, 4), rng.choice(list(LAYOUTS_WITH_CHANNELS_LAST))
    sizes = [2, 4, 4, 6, 12] + ([3, 5, 1] if seed % 2 else []) + ([36, 66] if rank < 3 else [])
    inputs = [laid_out(layout, *rng.choices(sizes, k=rank)) for _ in range(3)]
    check_exactly(random_chain(rng, inputs), *[(tensor,) for tensor in inputs])
