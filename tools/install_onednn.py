"""Installs conda-forge's OpenMP build of oneDNN in a folder: install_onednn.py FOLDER

Debian's oneDNN is too old, and the builds on PyPI bring a thread pool of their own.
"""

import asyncio
import struct
import sys
from pathlib import Path

import rattler

PACKAGE = "onednn ==3.13.4 omp_h64ed1e9_0"
SHA256 = "9fd0ca36c2983d40bc07b14eecfaca6f9fafdf078f0ef5c45f6491d2cf1140d7"


async def download(folder: Path) -> None:
    # Without its dependencies: the process already has PyTorch's C++ and OpenMP runtimes.
    found = await rattler.Gateway().query(["conda-forge"], ["linux-64"], [PACKAGE], recursive=False)
    records = [r for r in found[0] if r.sha256 is not None and r.sha256.hex() == SHA256]
    if not records:
        sys.exit(f"conda-forge has no {PACKAGE} with the expected checksum")
    await rattler.install(records, folder, show_progress=False)


def elf_hash(name: bytes) -> bytes:
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ ((value & 0xF0000000) >> 24)) & 0x0FFFFFFF
    return struct.pack("<I", value)


def with_older_cxx_runtime(library: bytes) -> bytes:
    """The library, made to load with a libstdc++ from before GCC 14, such as Debian 12's.

    It imports one newer symbol, which ends the process when an exception leaves a noexcept
    function. Older compilers call std::terminate there, and so does the result.
    """
    newer, older = b"CXXABI_1.3.15", b"GLIBCXX_3.4"
    replacements = {
        b"__cxa_call_terminate\0": b"_ZSt9terminatev",
        newer + b"\0": older,
        elf_hash(newer): elf_hash(older),
    }
    for old, new in replacements.items():
        # The tables of imports come first in the file.
        library = library.replace(old, new.ljust(len(old), b"\0"), 1)
    return library


def main() -> None:
    folder = Path(sys.argv[1])
    asyncio.run(download(folder))
    library = (folder / "lib" / "libdnnl.so").resolve()
    contents = with_older_cxx_runtime(library.read_bytes())
    library.unlink()  # It is a hard link into the download cache.
    library.write_bytes(contents)


if __name__ == "__main__":
    main()
