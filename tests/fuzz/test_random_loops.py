"""Random functions from random_loops.py behave as they do in eager."""

import pytest
from random_loops import RandomLoops

from harness import check
from harness.checking import Anything


@pytest.mark.backends("interpreter", "cuda")
@pytest.mark.parametrize("seed", range(16))
def test_random_function(seed, backend):
    program = RandomLoops(seed)
    check(program.source, *program.calls, unfused=Anything(), exact=True, may_deoptimize=True)
