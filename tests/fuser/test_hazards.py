"""Every case of hazards.py, on every back end."""

import pytest
from hazards import CASES

from harness import check

# The operators of each case that ATen still runs. A case fails if its entry says too much or too
# little, so the list can only shrink.
NOT_FUSED_YET = {}

# On CUDA, in eager too, a bad index is a device assertion, after which the process has no GPU.
CALLS_SAFE_ON_CUDA = {"indexing_wraps_once_then_raises": 1}


@pytest.mark.parametrize("name", CASES)
def test_hazard(name, backend):
    function, calls = CASES[name]
    if backend.device == "cuda":
        calls = calls[: CALLS_SAFE_ON_CUDA.get(name)]
    listed = {f"aten::{operator}" for operator in NOT_FUSED_YET.get(name, "").split()}

    report = check(function, *calls, unfused=listed)

    assert set(report.unfused) == listed, "these fuse now: take them off the list"


def test_the_list_names_only_real_cases():
    assert set(NOT_FUSED_YET) <= set(CASES)
