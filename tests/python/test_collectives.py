"""Functional collectives as steps of plans, in two processes."""

import pytest

from harness import run_in_two_processes

pytestmark = [pytest.mark.backends("native"), pytest.mark.usefixtures("backend")]

EXCHANGES = """
from fusewire import _testing

group, collectives = distributed.group.WORLD.group_name, torch.ops._c10d_functional

def exchange(x):
    summed = collectives.all_reduce((x * 2 + 1).t(), "sum", group)
    gathered = collectives.all_gather_into_tensor(x.tanh() - 1, 2, group)
    table = collectives.wait_tensor(gathered) * 3
    part = collectives.reduce_scatter_tensor(table + x[0], "sum", 2, group)
    return collectives.wait_tensor(summed).relu().t() + collectives.wait_tensor(part), table

def bag(x, offsets):
    result, table = exchange(x)
    bags = torch.nn.functional.embedding_bag(
        torch.arange(8), table, offsets, mode="sum", include_last_offset=True
    )
    return collectives.wait_tensor(collectives.all_reduce(result + bags.sum(0), "max", group)) * 2

def sample(rows):
    return torch.randn(rows, 5, generator=torch.Generator().manual_seed(rank))

fused = torch.compile(exchange, backend="fusewire", fullgraph=True, dynamic=True)
torch.testing.assert_close(fused(sample(4)), exchange(sample(4)), check_stride=True)
log = _testing.take_log()
assert (log["plans"], log["library_calls"], log["refusals"]) == (1, 6, []), log
torch.testing.assert_close(fused(sample(7)), exchange(sample(7)), check_stride=True)

fused = torch.compile(bag, backend="fusewire", fullgraph=True)
# In the second call a check fails in one process, which must not send anything again.
for end in (8, 8 - rank, 8):
    offsets = torch.tensor([0, 3, end])
    torch.testing.assert_close(fused(sample(4), offsets), bag(sample(4), offsets))
"""


def test_each_collective_runs_once_and_in_its_turn():
    run_in_two_processes(EXCHANGES)
