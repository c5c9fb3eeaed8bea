"""A library that is linked without the TorchScript front end serves the other two."""

import shutil
import sys
from pathlib import Path

import pytest

import fusewire
from harness import output_of, run_python

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = ROOT / "build/fuser/libfusewire_without_torchscript.so"

PROGRAM = """if True:
    import torch, fusewire

    def loss(x, weights):
        return torch.special.bessel_j0(x.detach()).sum() + (x @ weights).sigmoid().square().sum()

    inputs = [torch.randn(8, 8, requires_grad=True) for _ in range(2)]
    unit = torch._C.CompilationUnit()
    unit.define("def scripted(x):\\n    return x.sin() * 2 + 1\\n")
    for _ in range(3):
        unit.scripted(inputs[0].detach())
    assert fusewire.stats()["groups"] == 0

    compiled = torch.compile(loss, backend="fusewire")
    results = [torch.autograd.grad(each(*inputs), inputs) for each in (compiled, loss)]
    torch.testing.assert_close(*results)

    layers = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh())
    x, before = inputs[0].detach(), fusewire.stats()["fused_calls"]
    torch.testing.assert_close(fusewire.load(torch.export.export(layers, (x,)))(x), layers(x))
    assert fusewire.stats()["fused_calls"] == before + 1
    print(before > 0, fusewire.explain(compiled, *inputs))
"""


@pytest.mark.skipif(not LIBRARY.exists(), reason="tools/test builds that library")
@pytest.mark.skipif(
    Path(sys.prefix).resolve() != (ROOT / ".venv").resolve(),
    reason="that library is for the PyTorch in .venv",
)
def test_torch_compile_and_torch_export(tmp_path):
    package = shutil.copytree(Path(fusewire.__file__).parent, tmp_path / "fusewire")
    shutil.copy(LIBRARY, package / "lib/libfusewire.so")
    output = output_of(run_python(PROGRAM, PYTHONPATH=str(tmp_path)))
    assert output.startswith("True Fusewire runs")
    assert "special_bessel_j0: the operator has no lowering" in output
