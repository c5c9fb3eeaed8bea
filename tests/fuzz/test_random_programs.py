"""Random programs with views, writes and reductions, under usual schedules and random ones."""

import functools

import pytest
from fuzzing import check_seed
from random_indexing import RandomIndexing
from random_programs import RandomProgram
from random_reductions import RandomReductions

from harness import check, environment

# Writes to views and to inputs run in ATen, and a view that no kernel needs may stay outside.
WRITES = ("add_", "copy_", "fill_", "mul_", "neg_")
VIEWS = ("chunk", "expand_as", "narrow", "reshape", "select", "slice", "transpose", "unsqueeze")
MAY_STAY_UNFUSED = [f"aten::{name}" for name in (*WRITES, *VIEWS, "__getitem__", "rot90")]

program_for = functools.cache(RandomProgram)
reductions_for = functools.cache(RandomReductions)


def check_program(seed):
    program = program_for(seed)
    check(program.source, *program.calls, unfused=MAY_STAY_UNFUSED, exact=True)


def check_reductions(seed):
    program = reductions_for(seed)
    unfused = [*MAY_STAY_UNFUSED, "aten::numel", "aten::size"]
    # A difference that rounds to zero in eager may do so from the other side.
    check(program.source, *program.calls, unfused=unfused, signed_zeros=False)


@pytest.mark.backends("interpreter", "avx512", "avx2", "simulated_gpu", "cuda")
@pytest.mark.parametrize("seed", range(100))
def test_usual_schedule(seed, backend):
    check_program(seed)


@pytest.mark.backends("interpreter", "native", "simulated_gpu", "cuda")
@pytest.mark.parametrize("seed", range(100, 160))
def test_random_loop_transforms(seed, backend):
    with environment(FUSEWIRE_RANDOM_TRANSFORM_SEED=seed):
        check_program(seed)


@pytest.mark.backends("interpreter", "avx512", "avx2", "simulated_gpu", "cuda")
@pytest.mark.parametrize("seed", range(20))
def test_reductions_and_gathers(seed, backend):
    check_reductions(seed)


@pytest.mark.backends("interpreter", "native", "simulated_gpu", "cuda")
@pytest.mark.parametrize("seed", range(20, 28))
def test_reductions_under_random_loop_transforms(seed, backend):
    with environment(FUSEWIRE_RANDOM_TRANSFORM_SEED=seed):
        check_reductions(seed)


@pytest.mark.backends("interpreter", "native", "simulated_gpu", "cuda")
@pytest.mark.parametrize("seed", range(20))
def test_scatters_scans_and_sorts(seed, backend):
    program = RandomIndexing(seed)
    # Long lines are left to ATen.
    unfused = [*MAY_STAY_UNFUSED, "aten::argsort", "aten::numel", "aten::size", "aten::sort"]
    unfused += ["aten::cumsum", "aten::masked_scatter"] if backend.device == "cuda" else []
    check(program.source, *program.calls, unfused=unfused, exact=True)


@pytest.mark.parametrize("first", range(0, 40, 5))
def test_all_families(first):
    """A few of the programs of tools/fuzz."""
    ran_kernels = [check_seed(seed) for seed in range(first, first + 5)]
    assert sum(ran_kernels) >= 3
