"""Gives private names to the libraries beside libfusewire.so: private_names.py FOLDER

The dynamic linker takes the first library of a name, and the first definition of a symbol, in the
whole process. So both change, and no other copy can stand in for ours, nor ours for another:

    libdnnl.so.3        becomes  libfusewire_dnnl.so.3
    dnnl_engine_create  becomes  dnnl_engine_create.fusewire

That includes instances of C++ templates, some of which PyTorch's own oneDNN exports too.
"""

import importlib.metadata
import subprocess
import sys
import tempfile
from pathlib import Path

_NOTICE = Path(__file__).parents[1] / "NOTICE"


def find_patchelf() -> str:
    """That of the build requirements. One on PATH may be too old to rename symbols."""
    for package in importlib.metadata.distributions(name="patchelf"):
        for file in package.files or []:
            if file.name == "patchelf":
                return str(file.locate())
    sys.exit("patchelf is missing. Install the build requirements in pyproject.toml.")


def exported_symbols(library: Path) -> set[str]:
    command = ["nm", "--dynamic", "--defined-only", "--portability", str(library)]
    rows = (line.split() for line in subprocess.check_output(command, text=True).splitlines())
    # An absolute symbol is the name of a version.
    return {name.partition("@")[0] for name, kind, *_ in rows if kind != "A"}


def make_private(folder: Path) -> None:
    carried = [file for file in folder.glob("lib*.so.*") if not file.name.startswith("libfusewire")]
    if not carried:
        return
    patchelf, fusewire = find_patchelf(), folder / "libfusewire.so"

    symbols = sorted(symbol for library in carried for symbol in exported_symbols(library))
    with tempfile.NamedTemporaryFile("w") as names:
        names.writelines(f"{symbol} {symbol}.fusewire\n" for symbol in symbols)
        names.flush()
        subprocess.check_call(
            [patchelf, "--rename-dynamic-symbols", names.name, fusewire, *carried]
        )

    replacements = []
    for library in carried:
        private = library.rename(folder / library.name.replace("lib", "libfusewire_", 1))
        subprocess.check_call([patchelf, "--set-soname", private.name, private])
        replacements += ["--replace-needed", library.name, private.name]
        # The Apache licence asks that the changed file itself say so. No loader reads this far.
        with private.open("ab") as file:
            file.write(_NOTICE.read_bytes())
    subprocess.check_call([patchelf, *replacements, fusewire])


if __name__ == "__main__":
    make_private(Path(sys.argv[1]))
