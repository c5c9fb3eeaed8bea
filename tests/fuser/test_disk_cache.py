"""A second process compiles nothing. core/disk_cache_test.cpp has the entries' own tests."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import fusewire
from _fusewire_command import cache
from harness import environment, output_of, run_program, run_python

pytestmark = pytest.mark.backends("native")

PROGRAM = """
import json, sys
import torch, fusewire
from fusewire import _testing

SOURCE = '''
def f(x):
    return (torch.tanh(x * 2) + 1).softmax(0).sum(1) * x.erfc().amax()
'''
exec(SOURCE)
target, device = sys.argv[1:]
_testing.set_target(target)
scripted = torch.jit.CompilationUnit(SOURCE).f
for size in (5, 5, 6):
    x = torch.randn(size, 37, device=device)
    torch.testing.assert_close(scripted(x), f(x))
assert fusewire.stats()["fused_calls"] == 2
print(json.dumps(fusewire.stats()))
"""


def compiled_and_found(process):
    totals = json.loads(output_of(process))
    assert "Fusewire" not in process.stderr
    return totals["kernels_compiled"], totals["disk_cache_hits"]


def run(folder, target="native", device="cpu", **variables):
    return compiled_and_found(
        run_python(PROGRAM, target, device, FUSEWIRE_CACHE_DIR=folder, **variables)
    )


@pytest.mark.backends("native", "cuda")
def test_a_second_process_compiles_only_what_is_damaged(backend, tmp_path):
    count, found = run(tmp_path, device=backend.device)
    entries = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert (count, found) == (len(entries), 0)
    assert count > 2

    entries[0].write_bytes(entries[0].read_bytes()[:-100])
    entries[1].write_bytes(entries[1].read_bytes().replace(b"kernel 1\n", b"kernel 0\n"))
    assert run(tmp_path, device=backend.device) == (2, count - 2)
    assert run(tmp_path, device=backend.device) == (0, count)


def test_another_target_option_or_build_finds_nothing(backend, tmp_path):
    cache = tmp_path / "cache"
    run(cache)
    assert run(cache, target="sse2")[1] == 0
    assert run(cache, FUSEWIRE_NUMERICS="relaxed")[0] > 0

    package = tmp_path / "fusewire"
    shutil.copytree(fusewire.__path__[0], package, copy_function=lambda a, b: Path(b).symlink_to(a))
    library = package / "lib" / "libfusewire.so"
    contents = bytearray(library.read_bytes())
    build_id_note = b"\x14\0\0\0\x03\0\0\0GNU\0"
    contents[contents.index(build_id_note) + len(build_id_note)] ^= 1
    library.unlink()
    library.write_bytes(contents)
    assert run(cache, PYTHONPATH=tmp_path)[1] == 0


@pytest.mark.parametrize(
    "prepare",
    [
        'mount -t tmpfs -o size=4k none "$FUSEWIRE_CACHE_DIR"',
        'mount -t tmpfs -o ro none "$FUSEWIRE_CACHE_DIR"',
    ],
    ids=["full", "read-only"],
)
def test_a_disk_that_takes_nothing_costs_only_time(backend, tmp_path, prepare):
    def run_on_disk(*command):
        script = f'{prepare} && "$@" && ! find "$FUSEWIRE_CACHE_DIR" -name "*.draft" | grep .'
        private_mounts = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
        return run_program(*private_mounts, *command, FUSEWIRE_CACHE_DIR=tmp_path)

    if not shutil.which("unshare") or run_on_disk("true").returncode != 0:
        pytest.skip("needs mounts of its own")
    count, found = compiled_and_found(run_on_disk(sys.executable, "-c", PROGRAM, "native", "cpu"))
    assert count > 2
    assert found == 0


@pytest.mark.parametrize(
    ("value", "xdg", "expected"),
    [
        (None, None, "home/.cache/fusewire"),
        ("", "relative", "home/.cache/fusewire"),
        ("on", "{}/xdg", "xdg/fusewire"),
        (" ~/A: b,c ", "{}/xdg", "home/A: b,c"),
        ("here", None, "here"),
        (" OFF ", None, None),
        ("0", None, None),
    ],
)
def test_where_the_cache_is(tmp_path, monkeypatch, value, xdg, expected):
    monkeypatch.chdir(tmp_path)
    xdg = xdg and xdg.format(tmp_path)
    with environment(FUSEWIRE_CACHE_DIR=value, XDG_CACHE_HOME=xdg, HOME=tmp_path / "home"):
        state = cache.state()
    assert (state and state["folder"]) == (expected and str(tmp_path / expected))
