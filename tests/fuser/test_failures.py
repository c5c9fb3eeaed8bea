"""An internal failure, here a missing CUDA library, warns once and still gives eager's results."""

import json

import pytest

from harness import backends, run_python

# Each cause is reported once in a process, so each case has a process of its own.
PROGRAM = """
import json, sys, warnings
import torch, fusewire
from fusewire import _testing

target, device, library = sys.argv[1:]
_testing.set_target(target)
_testing.hide_cuda_library(library)
unit = torch.jit.CompilationUnit('''
def f(x):
    return (x * 2 + 1).relu()
def g(x):
    return (x - 3).abs()
''')
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for size in (5, 5, 5, 6):
        x = torch.randn(size, device=device)
        assert torch.equal(unit.f(x), (x * 2 + 1).relu())
        assert torch.equal(unit.g(x), (x - 3).abs())
messages = [str(warning.message) for warning in caught if "Fusewire" in str(warning.message)]
print(json.dumps({"warnings": messages, **fusewire.stats()}))
"""


def run_without(library, name, **variables):
    if not backends.is_available(name):
        pytest.skip(f"needs the {name} back end")
    backend = backends.Backend(name)
    return run_python(PROGRAM, backend.target, backend.device, library, **variables)


@pytest.mark.parametrize(
    ("library", "name", "remedy"),
    [
        ("nvrtc", "simulated_gpu_nvrtc", "pip install nvidia-cuda-nvrtc"),
        ("nvrtc", "cuda", "pip install nvidia-cuda-nvrtc"),
        ("driver", "cuda", "install NVIDIA's driver"),
    ],
)
def test_a_missing_library_warns_once(library, name, remedy):
    result = run_without(library, name)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert len(report["warnings"]) == 1
    assert remedy in report["warnings"][0]
    assert (report["groups"], report["fused_calls"], report["fallback_calls"]) == (2, 0, 6)


def test_a_failure_raises_if_falling_back_is_forbidden():
    result = run_without("nvrtc", "simulated_gpu_nvrtc", FUSEWIRE_FALLBACK="never")
    assert result.returncode != 0
    assert "cannot load NVRTC" in result.stderr
    assert "FUSEWIRE_FALLBACK=allow" in result.stderr
