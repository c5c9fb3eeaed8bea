"""Finds the user's own line among the calls that an operator came from."""

import dataclasses
import linecache
import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

# A traced operator has Python's stack in place of source text.
_FRAME_OF_A_TRACE = re.compile(r"^(?P<file>.+)\((?P<line>\d+)\): \S+$", re.MULTILINE)
# Under `torch.compile` it has a traceback, with the innermost call last.
_FRAME_OF_A_TRACEBACK = re.compile(
    r'^ *File "(?P<file>.+)", line (?P<line>\d+), in .+(?:\n +(?!File "| )(?P<text>.*))?',
    re.MULTILINE,
)
# By the folder's name, since a loaded model may come from another machine.
_FILE_OF_TORCH = re.compile(r"-packages/torch/|^<(?!ipython|python-input|stdin)")
_EXPLAIN = os.path.dirname(__file__)
_PACKAGE = os.path.dirname(_EXPLAIN) + os.sep


@dataclasses.dataclass(frozen=True)
class SourceLine:
    file: str = ""
    line: int = 0
    text: str = ""

    @property
    def place(self) -> str:
        if not self.line:
            return "(no source)"
        return f"{PurePath(self.file).name}:{self.line}" if self.file else f"line {self.line}"


def printable(text: str) -> str:
    """A model's file may hold anything, such as a terminal's escape codes."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def choose_source_line(sources: list[dict[str, Any]]) -> SourceLine:
    """`sources` has the innermost call first."""
    lines = [line for source in sources for line in _lines_of(source)]
    own = [line for line in lines if line.file and not _FILE_OF_TORCH.search(line.file)]
    chosen = (own or lines[-1:] or [SourceLine()])[0]
    return SourceLine(printable(chosen.file), chosen.line, printable(chosen.text.strip()))


def choose_python_line(frames: list[dict[str, Any]]) -> SourceLine:
    """`frames` is Python's stack, with the innermost call first."""
    lines: list[dict[str, Any]] = []
    for frame in frames:
        file = frame["file"]
        if file.startswith(_EXPLAIN):
            break
        is_layer = "/torch/nn/modules/" in file and not lines and not file.endswith("/module.py")
        if is_layer or not (_FILE_OF_TORCH.search(file) or file.startswith(_PACKAGE)):
            lines.append(frame | {"text": linecache.getline(file, frame["line"])})
    return choose_source_line(lines)


def _lines_of(source: dict[str, Any]) -> Iterator[SourceLine]:
    if calls := list(_FRAME_OF_A_TRACEBACK.finditer(source["text"])):
        for call in reversed(calls):
            yield SourceLine(call["file"], int(call["line"]), call["text"] or "")
        return
    frames = list(_FRAME_OF_A_TRACE.finditer(source["text"]))
    if not frames:
        yield SourceLine(source["file"], source["line"] or 1, source["text"])
    for frame in frames:
        file, line = frame["file"], int(frame["line"])
        is_python = file.endswith(".py") and os.path.isfile(file)
        yield SourceLine(file, line, linecache.getline(file, line) if is_python else "")
