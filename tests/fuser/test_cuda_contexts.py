"""CUDA's state in a process: contexts, threads, other threads' captures, and forks.

Each case has a process of its own, since it changes that state for good.
"""

import pytest
import torch

from harness import output_of, run_python

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

START = """
import gc, os, warnings
from concurrent.futures import ThreadPoolExecutor
import torch, fusewire

def script(expression):
    return torch.jit.CompilationUnit(f"def f(x):\\n    return {expression}\\n").f

def warmed_up(expression, x):
    f, before = script(expression), fusewire.stats()["fused_calls"]
    for _ in range(3):
        f(x)
    assert fusewire.stats()["fused_calls"] == before + 2
    return f

def drop_many_kernels(x):
    warmed_up(", ".join(f"x[:{count + 40}] * 2 + 1" for count in range(540)), x)
    gc.collect()
"""

GREEN_CONTEXT = """
from torch.cuda.green_contexts import GreenContext

x = torch.zeros(1000, device="cuda")
before = warmed_up("(x * x + 1).relu()", x)
torch.cuda.synchronize()
context = GreenContext.create(num_sms=16, device_id=0)
context.set_context()
within = warmed_up("(x * x + 1).abs()", x)
for value in range(6):
    torch.cuda._sleep(100_000_000)  # A kernel in another context would overtake the fill.
    x.fill_(value)
    assert (before, within)[value % 2](x).eq(value * value + 1).all()
context.pop_context()
assert within(x).eq(26).all()
"""

NEW_THREAD = """
x = torch.randn(64, 64, device="cuda")
for expression in ("((x * 2).relu() @ x).tanh()", "(x * 2 + 1) * (x @ x)"):
    f = warmed_up(expression, x)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ThreadPoolExecutor(1).submit(f, x).result()
    assert not caught, caught[0].message
"""

UNLOADING = """
x, side, pool = torch.ones(2000, device="cuda"), torch.cuda.Stream(), ThreadPoolExecutor(1)

def on_side(f):
    with torch.cuda.stream(side):
        return f(x)

captured, early = warmed_up("x * 7 + 1", x), torch.cuda.CUDAGraph()
with torch.cuda.graph(early):
    replayed = captured(x)
del captured

f = script("(x * x + 3).relu()")
pool.submit(on_side, f).result()
drop_many_kernels(x)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph, capture_error_mode="thread_local"):
    y = x + 1
    planned = pool.submit(on_side, f).result()
    y = y + 1
graph.replay()
early.replay()
torch.cuda.synchronize()
assert y.eq(3).all() and planned.eq(4).all() and replayed.eq(8).all()
"""

UNTAKEN_BRANCH = """
f = torch.jit.CompilationUnit('''
def f(x, gpu: bool):
    y = (x * 2 + 1).relu()
    if gpu:
        y = y.to("cuda")
    return y * 3
''').f

def in_child(*arguments):
    if (child := os.fork()) == 0:
        os._exit(0 if f(*arguments).eq(9).all() else 1)
    assert os.waitpid(child, 0)[1] == 0

for _ in range(3):
    f(torch.ones(8), False)
assert fusewire.stats()["fused_calls"] == 2
in_child(torch.ones(8), True)
assert f(torch.ones(8), True).is_cuda
in_child(torch.ones(8, dtype=torch.float64), False)  # It plans where CUDA cannot be used.
"""


@pytest.mark.parametrize(
    "program",
    [GREEN_CONTEXT, NEW_THREAD, UNLOADING, UNTAKEN_BRANCH],
    ids=["green context", "new thread", "unloading", "untaken branch"],
)
def test_cuda_goes_on_as_without_fusewire(program):
    # The interpreter serves CPU tensors in a build without LLVM too.
    switches = {"FUSEWIRE_FALLBACK": "never", "FUSEWIRE_BACKEND": "interpreter"}
    process = run_python(START + program + "print('done')", **switches)
    assert output_of(process) == "done\n"
