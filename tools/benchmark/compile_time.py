"""How the time to compile grows with the nodes of a graph."""

import time
from collections.abc import Callable

import torch

import fusewire

_NODE_COUNTS = (50, 500, 5000)

# Three nodes each. The constants differ, so that no kernel serves twice.
_LINKS: dict[str, Callable[[str], str]] = {
    "chain": lambda constant: f"x = torch.tanh(x * {constant}) + y",
    "diamonds": lambda constant: f"x = x * {constant} + torch.tanh(x)",
    "reductions": lambda constant: f"x = x * {constant} - x.mean(-1, True)",
}


def run(device: str, dtype: torch.dtype) -> None:
    x = torch.rand(8, 37, device=device, dtype=dtype)
    _second_call(_LINKS["chain"], 3, x)  # What a process does only once.
    print(f"\n{'ms':<12}{'nodes':>7}{'kernels':>9}{'compiling':>11}{'second call':>13}{'stock':>8}")
    for name, link in _LINKS.items():
        for nodes in _NODE_COUNTS:
            with fusewire.enabled(False):
                stock = _second_call(link, nodes, x)
            before = fusewire.stats()
            fused = _second_call(link, nodes, x)
            after = fusewire.stats()
            kernels = after["kernels_compiled"] - before["kernels_compiled"]
            compiling = after["compile_seconds"] - before["compile_seconds"]
            times = f"{compiling * 1e3:>11.0f}{fused * 1e3:>13.0f}{stock * 1e3:>8.0f}"
            print(f"{name:<12}{nodes:>7}{kernels:>9}{times}")


def _second_call(link: Callable[[str], str], nodes: int, x: torch.Tensor) -> float:
    lines = "".join(f"    {link(f'0.{nodes}{count}1')}\n" for count in range(round(nodes / 3)))
    function = torch.jit.CompilationUnit(f"def f(x, y):\n{lines}    return x\n").f
    function(x, x)
    start = time.perf_counter()
    function(x, x)
    return time.perf_counter() - start
