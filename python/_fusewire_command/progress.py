"""Says on standard error what the command is busy with."""

import contextlib
import shutil
import sys
import threading
import time
from collections.abc import Iterator

import fusewire

# Between reports, on a terminal and in a log.
_SECONDS = {True: 0.2, False: 5.0}


def _kernel_count() -> int:
    totals = fusewire.stats()
    return totals["kernels_compiled"] + totals["disk_cache_hits"]


@contextlib.contextmanager
def progress(work: str) -> Iterator[None]:
    """Silent if the block ends soon. A terminal gets one line, which is then erased."""
    is_terminal = sys.stderr.isatty()
    start, kernels_before = time.monotonic(), _kernel_count()
    is_done = threading.Event()

    def report() -> None:
        while not is_done.wait(_SECONDS[is_terminal]):
            kernels = _kernel_count() - kernels_before
            line = f"{work}: {time.monotonic() - start:.0f} s"
            line += f", {kernels} kernels" if kernels else ""
            if is_terminal:
                sys.stderr.write(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K")
            else:
                sys.stderr.write(f"{line}\n")
            sys.stderr.flush()

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        is_done.set()
        reporter.join()
        if is_terminal:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
