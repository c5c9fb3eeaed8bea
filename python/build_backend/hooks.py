"""scikit-build-core's hooks, with auditwheel to name the glibc that a wheel needs."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename
from scikit_build_core import build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

_LIBRARIES_OF_TORCH = ("libtorch_cpu.so", "libc10.so", "libgomp.so.1")


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        name = build.build_wheel(scratch, config_settings, metadata_directory)
        plain = Path(scratch, name)
        wheel = _audit(plain, Path(scratch, "audited"))
        if wheel is None:
            print(f"WARNING: {name} names no glibc, and is for this machine only.", file=sys.stderr)
            wheel = plain
        Path(wheel_directory).mkdir(parents=True, exist_ok=True)
        shutil.move(wheel, Path(wheel_directory, wheel.name))
        return wheel.name


def _audit(wheel: Path, folder: Path) -> Path | None:
    """The wheel under its manylinux tag, or None if it has none that this machine can install.

    That happens if the compiler is newer than the system's, or the system than auditwheel.
    """
    # Without a patcher auditwheel adds no library, which would lack private symbols and a licence.
    command = [sys.executable, "-m", "auditwheel", "repair", "--patcher=none"]
    command += [f"--exclude={library}" for library in _LIBRARIES_OF_TORCH]
    if subprocess.run([*command, f"--wheel-dir={folder}", str(wheel)]).returncode != 0:
        return None
    (audited,) = folder.iterdir()
    *_, tags = parse_wheel_filename(audited.name)
    return None if tags.isdisjoint(sys_tags()) else audited
