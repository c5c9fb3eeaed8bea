"""A bad index raises eager's exception on the CPU, and is a device assertion on CUDA."""

import pytest
import torch
from gather_checks import check_gather, positions
from view_checks import eager_raises

from harness import run_python, sample

# Never "cuda", where the assertion would end the process.
on_the_cpu = pytest.mark.backends("interpreter", "native", "simulated_gpu")

SIZE = 6
# Each indexes a dimension of `SIZE` with a vector `b`, and has its lowest good position.
LOWEST_POSITIONS = {
    "a[b]": -SIZE,
    "a[b * 0, b]": -SIZE,
    "a[0].take(b)": -SIZE,
    "a.index_select(1, b)": 0,
    "a.gather(1, b[None])": 0,
    "torch.embedding(a, b)": 0,
    "a[0].take_along_dim(b)": 0,
    "F.one_hot(b, 6)": 0,
}


def ending_with(position, dtype=torch.int64):
    index = positions(SIZE, 19, dtype=dtype)
    index[-1] = position
    return sample(SIZE, SIZE), index


@on_the_cpu
@pytest.mark.parametrize(("expression", "lowest"), LOWEST_POSITIONS.items())
def test_only_positions_within_bounds_pass(expression, lowest, backend):
    good = [ending_with(position) for position in (lowest, SIZE - 1)]
    # 2**32 would pass a check of 32 bits.
    bad = [ending_with(position) for position in (lowest - 1, SIZE, 2**32, 2**63 - 1, -(2**63))]
    assert all(eager_raises(expression, call) for call in bad)
    check_gather(f"{expression} * 2", *good, *bad)


@on_the_cpu
@pytest.mark.parametrize(
    "expression",
    ["a[b][:3] * 2", "torch.embedding(a, b)[:0] * 2, a + 1", "torch.embedding(a[:, :0], b), a + 1"],
)
def test_a_bad_position_raises_though_nothing_reads_it(expression, backend):
    assert eager_raises(expression, ending_with(SIZE))
    calls = [ending_with(position, torch.int32) for position in (0, SIZE, -(2**31))]
    check_gather(expression, *calls)


@on_the_cpu
def test_bounds_follow_the_sizes(backend):
    index = torch.tensor([0, 4, 2])
    check_gather("a[b] + 1", *[(sample(rows, 5), index) for rows in (9, 7, 5, 4, 1, 0)])


@on_the_cpu
def test_a_bad_zero_dimensional_index(backend):
    check_gather("a[b] + 1", *[(sample(3, 5), torch.tensor(row)) for row in (1, -3, 3, -4)])


@on_the_cpu
def test_an_input_is_not_written_after_a_bad_position(backend):
    source = "y = a[b] * 2\na.add_(1)\nreturn y"
    check_gather(source, ending_with(0), ending_with(SIZE), unfused=["aten::add_"])


BAD_INDEX_ON_CUDA = """
import torch, fusewire

source = "def f(a, b):\\n    return torch.embedding(a, b) * 2 + 1\\n"
fused = torch.jit.CompilationUnit(source).f
table, rows = torch.ones(6, 8, device="cuda"), torch.arange(4, device="cuda")
for _ in range(3):
    fused(table, rows)
bad_rows = rows + 3
torch.cuda.synchronize()
print("fused" if fusewire.stats()["fused_calls"] else "not fused", flush=True)
fused(table, bad_rows)
torch.cuda.synchronize()
"""


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_bad_position_is_a_device_assertion():
    process = run_python(BAD_INDEX_ON_CUDA, FUSEWIRE_FALLBACK="never")
    assert process.stdout.startswith("fused")
    assert process.returncode != 0
    assert "device-side assert triggered" in process.stderr
