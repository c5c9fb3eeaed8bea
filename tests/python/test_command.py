"""The `fusewire` command."""

import io
import os
import re
import sys
import time
from pathlib import Path

import pytest
import torch
from exporting import archive_of, records_of

import _fusewire_command
from _fusewire_command import progress
from harness import environment, output_of, run_program, run_python

pytestmark = pytest.mark.backends("native")

MAIN = "from _fusewire_command import main; main()"


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(10, 16)
        self.linear = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Dropout())

    def forward(self, tokens, features, gain: float = 1.0, mask: torch.Tensor | None = None):
        scores = torch.tanh(self.embedding(tokens) + self.linear(features)) * gain
        return scores if mask is None else scores * mask


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch, backend):
    monkeypatch.chdir(tmp_path)
    torch.jit.save(torch.jit.script(Tagger()), "model.pt")
    with environment(FUSEWIRE_CACHE_DIR=tmp_path / "cache"):
        yield


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["fusewire", *line.split()])
        _fusewire_command.main()
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "inputs",
    [
        "3:int64 3x8",
        "[2,3]:long 2,3,8 0.5 none",
        "scalar:int32 8 -2 16:bool --freeze",
        "--device cpu @call.pt",
        "@~/call.pt",
        "[2, 3]:long (2, 3, 8) -1e-3 --details",
    ],
)
def test_explain(command, inputs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    torch.save((torch.tensor([9]), torch.ones(1, 8), 3.0), "call.pt")
    output = command(f"explain model.pt {inputs} --code")
    assert "ATen runs no operators" in output
    assert "scores = torch.tanh(" in output
    assert ": asm\n" in output


@pytest.mark.backends("native", "cuda")
def test_bench(command, backend):
    output = command(f"bench model.pt 3:int64 3x8 --device {backend.device}")
    assert re.search(r"^Stock +[\d.]+ .?s .*\nFusewire +[\d.]+ .?s ", output, re.MULTILINE)
    assert "Speed-up over stock TorchScript" in output
    assert float(re.search(r"between results: (\S+)", output)[1]) < 1e-5
    assert "Nothing fused" not in output


@pytest.fixture
def _exported():
    keywords, rows = {"gain": 0.5, "mask": None}, {0: torch.export.Dim("rows", max=9)}
    args = (torch.tensor([1, 9, 4]), torch.randn(3, 8))
    shapes = (rows, rows, None, None)
    program = torch.export.export(Tagger().eval(), args, keywords, dynamic_shapes=shapes)
    torch.export.save(program, "model.pt2")


@pytest.mark.backends("native", "cuda")
@pytest.mark.usefixtures("_exported")
def test_an_exported_model_defaults_to_its_example_inputs(command, backend):
    options = f"model.pt2 --device {backend.device}"
    for inputs in ("", "5:int64 5x8 0.5 none"):
        output = command(f"explain {options} {inputs}")
        assert "ATen runs no operators" in output
        assert "scores = torch.tanh(" in output
    output = command(f"bench {options}")
    assert re.search(r"^Unfused +[\d.]+ .?s .*\nFusewire +[\d.]+ .?s ", output, re.MULTILINE)
    assert float(re.search(r"between results: (\S+)", output)[1]) < 1e-5
    output = command(f"warm {options} --also 7:int64 7x8 0.5 none")
    assert re.search(r"cache holds [1-9]", output)


def test_threads_are_set(command):
    before = torch.get_num_threads()
    try:
        assert "on 1 CPU thread." in command("bench model.pt 3:int64 3x8 --threads 1")
    finally:
        torch.set_num_threads(before)


class Forces(torch.nn.Module):
    def forward(self, positions, dimensions: list[int]):
        energy = torch.exp(-positions.pow(2).sum(dimensions)).sum()
        return torch.autograd.grad([energy], [positions])


def test_gradients_stay_on_if_asked_or_needed(command):
    assert "needs gradients" not in command("explain model.pt 3:int64 3x8")
    assert "needs gradients" in command("explain model.pt 3:int64 3x8 --gradients")
    assert "needs gradients" in command("explain model.pt 3:int64 3x8:grad")
    torch.jit.save(torch.jit.script(Forces()), "forces.pt")
    torch.save(torch.ones(5, 3, requires_grad=True), "positions.pt")
    assert "backward" in command("explain forces.pt @positions.pt [-1, 0]")


OPERATORS = """
import torch

library = torch.library.Library("imported", "DEF")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", lambda x: x * 2, "CompositeExplicitAutograd")
"""
TWICE = """
import sys, torch, fusewire
sys.path.append(".")
import operators
twice = lambda x: torch.ops.imported.twice(x)
fusewire._torchscript.trace(twice, torch.ones(3)).save("twice.pt")
"""


def test_an_operator_library_is_imported(command, monkeypatch):
    Path("operators.py").write_text(OPERATORS)
    output_of(run_python(TWICE))
    with pytest.raises(SystemExit, match=r"imported::twice.* Name its library with --import"):
        command("explain twice.pt 3")
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("operators.py", "operators"):
        assert "imported::twice: " in command(f"explain twice.pt 3 --import {name}")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.usefixtures("_exported")
def test_mistakes_with_an_exported_model(command):
    trap = io.BytesIO()
    torch.save(((Trap(),), {}), trap)
    contents = Path("model.pt2").read_bytes()
    records = records_of(contents)
    Path("trap.pt2").write_bytes(
        archive_of(records | {"data/sample_inputs/model.pt": trap.getvalue()})
    )
    Path("newer.pt2").write_bytes(archive_of(records | {"archive_version": "7"}))
    Path("cut.pt2").write_bytes(contents[:1000])
    for line, cause in {
        "explain trap.pt2": r"no example inputs that are safe to read. .*\(tokens, features, gain",
        "bench newer.pt2": "cannot load newer.pt2: its archive has version 7",
        "warm cut.pt2": "cut.pt2 is no .pt2 file, or is cut short",
        "explain model.pt2 3:int64": r"takes \(tokens: Tensor, .*gain: float, mask: NoneType\)",
        "bench model.pt2 10:int64 10x8 0.5 none": r"tokens.shape\[0\] is 10, .* at most 9$",
    }.items():
        with pytest.raises(SystemExit, match=cause):
            command(line)
    assert not Path("sprung").exists()


SERVER = """
import torch, fusewire
model = fusewire._torchscript.load("model.pt").eval()
with torch.no_grad():
    for size in (5, 5, 3, 100):
        model(torch.zeros(size, dtype=torch.int64), torch.randn(size, 8))
print(fusewire.stats()["kernels_compiled"], fusewire.stats()["fused_calls"])
"""


def test_after_warm_a_server_compiles_nothing_until_the_cache_is_cleared(command, tmp_path):
    calls = ["model.pt", "3:int64", "3x8", "--also", "5:int64", "5x8", "--also", "99:int64", "99x8"]
    variables = {"FUSEWIRE_CACHE_DIR": tmp_path / "cache"}
    warm = run_program(
        sys.executable, "-m", "fusewire", "warm", *calls, FUSEWIRE_ASYNC=1, **variables
    )
    count = re.match(r"Kernels: (\d+) compiled, 0 found", output_of(warm))[1]
    assert output_of(run_python(SERVER, **variables)) == "0 3\n"

    assert f"cache holds {count} kernels, in 0." in command("cache")
    assert f"Kernels removed: {count}." in command("cache clear")
    assert "holds 0 kernels" in command("cache show")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("explain missing.pt 3", "cannot read missing.pt: No such file"),
        ("explain . 3", "cannot read .: Is a directory"),
        ("bench cut.pt 3", "cut.pt is no TorchScript file, or is cut short"),
        ("warm weights.pt 3", "weights.pt holds what torch.save wrote"),
        ("explain model.pt", r"takes \(tokens: Tensor, features: .*\), but 0 inputs were given"),
        ("explain model.pt 3:int64 3x8 1 3x16 3", "but 5 inputs were given"),
        ("explain model.pt 3:int64 3x", "'3x' is no shape"),
        ("explain model.pt [4, 8]", "but 1 input was given"),
        ("explain model.pt 4, 8", "'4,' is no shape"),
        ("explain model.pt [4, 8", r"'\[4, 8' lacks its \]"),
        ("explain model.pt 4 8]", r"'8\]' is no shape"),
        ("explain model.pt 3:int64:grad 3x8", "cannot make a tensor 3:int64:grad"),
        ("explain model.pt --import absent", "cannot import absent: No module named 'absent'"),
        ("explain model.pt --import absent.so", "cannot import absent.so: there is no such file"),
        ("explain model.pt 3:whole 3x8", "'whole' is no dtype"),
        ("explain model.pt 3:int64 3x8 much", "'much' does not suit gain: float"),
        ("explain model.pt 3:int64 99999999999x99999999999", "cannot make a tensor"),
        ("explain model.pt @cut.pt", "cut.pt does not hold tensors"),
        ("bench model.pt 3:int64 3x9", r"fails on the inputs 3:int64 3x9: .*\(3x9 and 8x16\)$"),
        ("warm model.pt 3 3x8", "fails on the inputs 3 3x8: Expected tensor .* 'indices'"),
        ("warm model.pt 3:int64 3x8 --also 3:int64 4x8", "inputs 3:int64 4x8: The size of"),
        ("explain model.pt 3:int64 3x8 --device gpu", "--device takes cpu, cuda"),
        ("explain model.pt 3:int64 3x8 --device cuda:99", "finds no GPU cuda:99"),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_cause(command, tmp_path, line, cause):
    (tmp_path / "cut.pt").write_bytes((tmp_path / "model.pt").read_bytes()[:1000])
    torch.save(Tagger().state_dict(), "weights.pt")
    with pytest.raises(SystemExit, match=cause) as ending:
        command(line)
    assert "\n" not in str(ending.value)


@pytest.mark.parametrize(
    ("folder", "cause"), [("off", "cache is off"), ("model.pt/cache", "Not a directory")]
)
def test_warm_needs_a_cache_that_takes_kernels(command, folder, cause):
    with environment(FUSEWIRE_CACHE_DIR=folder):
        assert cause in command("cache")
        with pytest.raises(SystemExit, match=cause):
            command("warm model.pt 3:int64 3x8")


def test_doctor_runs_a_kernel_on_each_device(command):
    output = command("doctor")
    assert re.search(r"^ok +cpu +A trial kernel ran: LLVM \d+", output, re.MULTILINE)
    assert output.count("A trial kernel ran") == 1 + torch.cuda.device_count()


def test_doctor_names_a_variable_that_makes_no_sense_and_one_that_stops_fusion():
    doctor = run_python(MAIN, "doctor", FUSEWIRE="0", FUSEWIRE_ASYNC="soon")
    assert doctor.returncode == 1
    assert re.search(r'FAIL +Variable +FUSEWIRE_ASYNC is "soon"', doctor.stdout)
    assert "Fusion is off" in doctor.stdout


def test_long_work_shows_progress(monkeypatch, capsys):
    monkeypatch.setitem(progress._SECONDS, False, 0.01)
    with progress.progress("Compiling"):
        while not (shown := capsys.readouterr().err):
            time.sleep(0.01)
    assert re.match(r"Compiling: \d+ s\n", shown)
