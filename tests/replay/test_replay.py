"""The comparison of two builds sees a changed kernel, and nothing else."""

import os
import sys

import pytest

from harness import output_of, run_program
from replay.command import ROOT, compare


@pytest.mark.backends("avx2")
def test_a_change_to_a_kernel_shows(backend, tmp_path):
    folders = [ROOT / name for name in ("tests", "tests/fuzz", "tools")]
    path = os.pathsep.join([*map(str, folders), *sys.path])
    for name, numerics in (("first", "eager"), ("second", "eager"), ("changed", "relaxed")):
        command = ["-m", "replay", "--record", tmp_path / name, "--only", "dropout.avx2"]
        output_of(
            run_program(sys.executable, *command, PYTHONPATH=path, FUSEWIRE_NUMERICS=numerics)
        )

    recorded = (tmp_path / "first/dropout.avx2").read_text()
    assert "matmul" in recorded
    assert "kernel" in recorded
    assert not compare(tmp_path / "first", tmp_path / "second")
    assert list(compare(tmp_path / "first", tmp_path / "changed")) == ["dropout.avx2"]
