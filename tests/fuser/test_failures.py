"""An internal failure warns once and still gives eager's results."""

import json

import pytest
import torch

from fusewire import _testing
from harness import backends, environment, fresh, output_of, recording, run_python, sample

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


FAILING_STAGES = """
import json, warnings
import torch, fusewire
from fusewire import _testing

SOURCE = '''
def f(x, w):
    return torch.tanh(torch.conv2d(x + torch.rand_like(x), w)) * x.add_(1).mean()
'''
exec(SOURCE)
report = {}
for count, stage in enumerate(_testing.STAGES):
    _testing.inject_fault(stage)
    fused_before = fusewire.stats()["fused_calls"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for scripted in (torch.jit.CompilationUnit(SOURCE).f for _ in range(2)):
            for size in (9, 9, 9, 10, 10):
                x, w = torch.randn(2, 16, 5 + count, size), torch.randn(16, 16, 3, 3)
                outcomes = []
                for function in (f, scripted):
                    torch.manual_seed(size)
                    written = x.clone()
                    outcomes.append((function(written, w), written, torch.rand(1)))
                torch.testing.assert_close(*outcomes, rtol=0, atol=0)
                _testing.finish_background_jobs()
    messages = [str(each.message) for each in caught if "Fusewire" in str(each.message)]
    report[stage] = (messages, fusewire.stats()["fused_calls"] - fused_before)
print(json.dumps(report))
"""


@pytest.mark.backends("native")
@pytest.mark.parametrize("is_async", [0, 1])
def test_a_failure_in_any_stage_warns_once_and_gives_eagers_result(backend, is_async):
    report = json.loads(output_of(run_python(FAILING_STAGES, FUSEWIRE_ASYNC=is_async)))
    assert tuple(report) == _testing.STAGES
    for stage, (messages, fused_calls) in report.items():
        assert len(messages) == 1, stage
        assert "a test injected fault" in messages[0]
        assert "FUSEWIRE=0" in messages[0]
        assert fused_calls == 0, stage


def test_a_failure_in_the_background_raises_in_a_call_if_falling_back_is_forbidden():
    def function(x):
        return x * 2 + 1

    fused, x = fresh(function), sample(7)
    _testing.inject_fault("scheduling")
    try:
        with environment(FUSEWIRE_ASYNC=1), recording() as activity:
            fused(x)
            fused(x)
            _testing.finish_background_jobs()
    finally:
        _testing.inject_fault(None)
    assert activity.fallback_calls == 1
    for _ in range(2):
        with pytest.raises(RuntimeError, match="a test injected fault"):
            fused(x)
    assert torch.equal(fused(x.double()), function(x.double()))
