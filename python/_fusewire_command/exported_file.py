"""A .pt2 file, as the commands call it."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

import fusewire
from _fusewire_command import CommandError
from fusewire._explain.source_lines import printable

# PyTorch stores records as they are, so only a file that was packed again has a larger one.
_MAX_EXPANSION = 16


class ExportedFile(fusewire.ExportedModel):
    """It takes and gives flattened values, so no class of the model's need be imported."""

    def __init__(self, path: Path, device: torch.device) -> None:
        try:
            vars(self).update(vars(fusewire.load(path, device)))
        except (ValueError, RuntimeError) as error:
            cause = printable(str(error).splitlines()[0])
            cause = cause.replace(
                "Import or load its library first", "Name its library with --import"
            )
            raise CommandError(cause[0].lower() + cause[1:]) from error
        self._path = path
        self.inputs = self._inputs

    def __call__(self, /, *args: Any, **_kwargs: Any) -> Any:
        return self._run_flat(args)

    def examples(self, device: torch.device) -> list[Any]:
        """The inputs that it was exported with."""
        try:
            saved = io.BytesIO(self._read_examples())
            args, kwargs = torch.load(saved, map_location=device, weights_only=True)
            return self._convention.flatten(args, kwargs)
        except Exception as error:
            names = ", ".join(printable(each.name) for each in self.inputs)
            raise CommandError(
                f"{self._path} has no example inputs that are safe to read. Give each of "
                f"({names}), a tensor by its shape, such as 1x3x224x224."
            ) from error

    def _read_examples(self) -> bytes:
        with zipfile.ZipFile(self._path) as archive:
            folder = archive.namelist()[0].partition("/")[0]
            record = archive.getinfo(f"{folder}/data/sample_inputs/{self._program_name}.pt")
            if record.file_size > _MAX_EXPANSION * self._path.stat().st_size:
                raise ValueError("The example inputs are too large.")
            return archive.read(record)
