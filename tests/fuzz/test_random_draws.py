"""Random programs in which draws meet views, writes, reductions, checks and library calls."""

import random

import pytest

from harness import Steps, check, whole_operands

# Each takes and gives a square matrix of whole numbers, so that no result is rounded.
STEPS = [
    "torch.randint_like({0}, 3)",
    "(torch.rand_like({0}) * 3).floor()",
    "torch.randn_like({0}).sign() * {1}",
    "torch.dropout({0}, 0.5, True)",
    "torch.dropout_({0} * 1, 0.5, True)",
    "torch.bernoulli(({0} > 0) * 0.5)",
    "torch.rrelu({0}, 0.1, 0.4, True).sign()",
    "{0}.bernoulli_(0.5)",
    "{0}.random_(0, 3)",
    "{0}.t()",
    "{0} - {1}",
    "{0}.clamp_(-1, 1)",
    "({0} @ {1}).clamp(-2, 2)",
    "({0} + {1}.amax(0)).clamp(-2, 2)",
    "{0}.cumsum(1).clamp(-2, 2)",
    "{0}[torch.randint({0}.size(0), [{0}.size(0)], device=a.device)]",
    "torch.zeros_like({0})",
]


def program(seed):
    choose = random.Random(seed)
    names, lines = ["a", "b"], []
    for number in range(12):
        operands = choose.choices(names[-4:], k=2)
        names.append(f"v{number}")
        lines.append(f"{names[-1]} = {choose.choice(STEPS).format(*operands)}")
    # TorchScript itself would drop a draw whose result has no use.
    sizes = " + ".join(f"{name}.size(0)" for name in names)
    results = ", ".join(choose.sample(names, 3))
    return "\n".join([*lines, f"return {results}, {sizes}, torch.rand_like(a)"])


@pytest.mark.backends("native", "simulated_gpu", "cuda")
@pytest.mark.parametrize("seed", range(30))
def test_draws_are_eagers(seed, backend):
    calls = [whole_operands((size, size), (size, size)) for size in (24, 9)]
    writes = ["aten::bernoulli_", "aten::random_", "aten::clamp_"]
    check(
        program(seed), *calls, exact=True, signed_zeros=False, unfused=writes, steps=Steps.LIBRARY
    )
