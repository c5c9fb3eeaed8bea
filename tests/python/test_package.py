"""The public functions, and loading the library."""

import importlib.metadata
import shutil
import threading
from pathlib import Path

import pytest
import torch

import fusewire
from harness import fresh, recording, run_python, sample


def function(x):
    return (x * 2 + 1).relu()


def fuses(fused):
    """Whether a warm call runs generated code. It must be right either way."""
    x = sample(37)
    fused(x)
    with recording() as activity:
        assert torch.equal(fused(x), function(x))
    return activity.fused_calls == 1


def test_the_public_names():
    assert [name for name in dir(fusewire) if not name.startswith("_")] == fusewire.__all__


def test_stats_count_groups_and_calls():
    fused, before = fresh(function), fusewire.stats()
    for _ in range(4):
        fused(sample(2, 3, 5, 7, 11))  # No other test has this shape, so the kernel is new.
    change = {name: value - before[name] for name, value in fusewire.stats().items()}

    assert change.pop("compile_seconds") > 0
    assert change == {
        "groups": 1,
        "kernels_compiled": 1,
        "disk_cache_hits": 0,
        "fused_calls": 3,
        "fallback_calls": 0,
    }


def test_set_enabled_stops_and_restarts_existing_groups():
    fused = fresh(function)
    assert fuses(fused)
    try:
        fusewire.set_enabled(False)
        assert not fuses(fused)
        with fusewire.enabled(True):
            assert fuses(fused)
    finally:
        fusewire.set_enabled(True)
    assert fuses(fused)


def test_a_graph_optimised_while_off_has_no_group():
    with fusewire.enabled(False):
        assert not fuses(fresh(function))
    assert "fusewire::" not in str(torch.jit.last_executed_optimized_graph())


def test_enabled_nests_and_survives_an_exception():
    fused = fresh(function)
    assert fuses(fused)
    with fusewire.enabled(False):
        with pytest.raises(KeyError), fusewire.enabled(True):
            raise KeyError
        assert not fuses(fused)
    assert fuses(fused)


def test_enabled_leaves_other_threads_alone():
    results = []
    with fusewire.enabled(False):
        thread = threading.Thread(target=lambda: results.append(fuses(fresh(function))))
        thread.start()
        thread.join()
    assert results == [True]


def test_torch_jit_fuser_none_turns_fusion_off():
    with torch.jit.fuser("none"):
        assert not fuses(fresh(function))
    assert fuses(fresh(function))


HAS_A_GROUP = """
import torch
unit = torch.jit.CompilationUnit("def f(x):\\n    return x * 2 + 1\\n")
for _ in range(2):
    unit.f(torch.ones(3))
print("fusewire::" in str(torch.jit.last_executed_optimized_graph()))
"""

needs_installing = pytest.mark.skipif(
    "fusewire" not in importlib.metadata.entry_points(group="torch.backends").names,
    reason="only an installed package has an entry point",
)


@needs_installing
@pytest.mark.parametrize(("variables", "expected"), [({"FUSEWIRE": " On"}, True), ({}, False)])
def test_the_variable_loads_fusewire_with_torch(variables, expected):
    result = run_python(HAS_A_GROUP, FUSEWIRE_BACKEND="interpreter", **variables)
    assert result.stdout.strip() == str(expected), result.stderr


@pytest.mark.parametrize(("value", "expected"), [("0", False), ("1", True)])
def test_the_variable_and_an_import(value, expected):
    code = "import fusewire" + HAS_A_GROUP
    result = run_python(code, FUSEWIRE=value, FUSEWIRE_BACKEND="interpreter")
    assert result.stdout.strip() == str(expected), result.stderr


def test_a_nonsense_value_gives_one_warning_in_all():
    result = run_python("import fusewire" + HAS_A_GROUP, FUSEWIRE_BACKEND="gpu")
    assert result.returncode == 0
    assert result.stderr.count("FUSEWIRE_BACKEND") == 1, result.stderr


@pytest.fixture
def built_for_another_torch(tmp_path):
    """A PYTHONPATH with a copy of the package. It has no library, so loading one would show."""
    package = tmp_path / "fusewire"
    shutil.copytree(Path(fusewire.__file__).parent, package, ignore=shutil.ignore_patterns("*.so*"))
    (package / "lib" / "torch_version.txt").write_text("2.1\n")
    return f"{tmp_path}:{Path(fusewire.__file__).parents[1]}"


def test_another_torch_is_refused_with_a_remedy(built_for_another_torch):
    result = run_python("import fusewire", PYTHONPATH=built_for_another_torch)
    assert "ImportError: Fusewire was built for PyTorch 2.1, but this is" in result.stderr
    assert "pip install --force-reinstall" in result.stderr


def test_doctor_runs_with_another_torch_and_gives_the_remedy(built_for_another_torch):
    main = "from _fusewire_command import main; main()"
    result = run_python(main, "doctor", PYTHONPATH=built_for_another_torch)
    assert result.returncode == 1
    assert "pip install --force-reinstall" in result.stdout


@needs_installing
def test_a_failure_to_load_does_not_break_importing_torch(built_for_another_torch):
    result = run_python("import torch", FUSEWIRE="1", PYTHONPATH=built_for_another_torch)
    assert result.returncode == 0
    assert "nothing will fuse: Fusewire was built for PyTorch 2.1" in result.stderr
