"""Records the kernels and steps that a corpus of programs compiles to, and compares two builds.

With no option, it compares the working tree with a revision, which it builds in build/replay.
"""

import argparse
import contextlib
import difflib
import fnmatch
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

_LINES_SHOWN_OF_A_DIFFERENCE = 40


def main():
    options = _parse_arguments()
    if options.record:
        record(options.record, options.only)
        return
    folders = options.compare or _record_both(options.revision, options.only)
    differences = compare(*folders)
    for lines in differences.values():
        print(*lines[:_LINES_SHOWN_OF_A_DIFFERENCE], sep="\n")
    print(
        f"{len(differences)} programs differ: {' '.join(differences)}" if differences else "Same."
    )
    sys.exit(bool(differences))


def _parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("revision", nargs="?", default="HEAD", help="what to compare with (default: %(default)s)")
    add("--record", type=Path, metavar="FOLDER", help="only record the installed build")
    add("--compare", type=Path, nargs=2, metavar="FOLDER", help="only compare two records")
    add("--only", default="*", metavar="PATTERN", help="the programs' names, such as 'resnet*'")
    return parser.parse_args()


def record(folder, pattern):
    """Writes a file for each program. Nothing is compiled to machine code, and no kernel runs."""
    # Only now, since comparing needs no PyTorch.
    import torch

    from fusewire import _testing
    from harness import environment
    from replay import corpus

    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    _testing.inject_fault("launching")
    switches = {"FUSEWIRE_BACKEND": "interpreter", "FUSEWIRE_FALLBACK": "allow"}
    with environment(FUSEWIRE_DUMP="steps", **switches):
        for name, target, run in corpus.programs():
            if fnmatch.fnmatchcase(name, pattern) and _testing.set_target(target):
                torch.manual_seed(0)
                with _standard_error_to(folder / name):
                    run()


@contextlib.contextmanager
def _standard_error_to(path):
    saved = os.dup(2)
    with path.open("w") as file:
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def compare(before, after):
    """The lines of a diff, by the name of each program that has one."""
    names = sorted({path.name for folder in (before, after) for path in folder.iterdir()})
    differences = {}
    for name in names:
        paths = (before / name, after / name)
        sides = [_with_temporaries_renamed(path) for path in paths]
        if sides[0] != sides[1]:
            differences[name] = list(difflib.unified_diff(*sides, *map(str, paths), lineterm=""))
    return differences


def _with_temporaries_renamed(path):
    """In the order of their first use in each plan, since a stage's own number means nothing."""
    lines = []
    for plan in path.read_text().split("[fusewire steps]") if path.exists() else []:
        numbers = {}

        def renamed(match, numbers=numbers):
            return f"%{numbers.setdefault(match[0], len(numbers))}"

        lines += re.sub(r"%t\w+", renamed, plan).splitlines()
    return lines


def _record_both(revision, pattern):
    scratch = ROOT / "build/replay"
    records = Path(tempfile.mkdtemp(prefix="fusewire-replay-"))
    print(f"Recording in {records}")
    for name, package in (("before", [str(_build(revision, scratch))]), ("after", [])):
        command = ["-m", "replay", "--record", records / name, "--only", pattern]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([*package, *sys.path])}
        subprocess.run([sys.executable, *command], env=environment, check=True)
    return records / "before", records / "after"


def _build(revision, scratch):
    """Returns the folder that has that revision's package."""
    source, package = scratch / "source", scratch / "package"
    for folder in (source, package):
        shutil.rmtree(folder, ignore_errors=True)
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, source], check=True)
    commit = subprocess.check_output(["git", "-C", ROOT, "rev-parse", revision], text=True).strip()
    subprocess.run(["git", "-C", source, "checkout", "--quiet", commit], check=True)
    install = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-deps"]
    folders = [f"--config-settings=build-dir={scratch / 'build'}", f"--target={package}"]
    subprocess.run([*install, *folders, source], check=True)
    return package
