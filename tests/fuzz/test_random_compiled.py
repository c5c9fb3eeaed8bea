"""Random programs through `torch.compile`. `tools/fuzz --torch-compile` runs many more."""

import pytest
from random_compiled import check_compiled_seed


@pytest.mark.filterwarnings("ignore:dropout2d")
@pytest.mark.backends("native", "cuda")
@pytest.mark.parametrize("first", range(0, 16, 4))
def test_results_and_gradients_are_those_of_aot_eager(first, backend):
    ran_kernels = [check_compiled_seed(seed, backend.name) for seed in range(first, first + 4)]
    assert any(ran_kernels)
