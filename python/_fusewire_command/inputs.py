"""Makes a model's arguments from the words of a command line."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from _fusewire_command import CommandError
from _fusewire_command.exported_file import ExportedFile
from fusewire._explain.source_lines import printable

_TENSOR = re.compile(r"(?P<shape>[^:]+?)(:(?!grad$)(?P<dtype>[\w.]+))?(?P<grad>:grad)?")
_SIZES = re.compile(r"\d+(\s*[x,]\s*\d+)*|scalar")
_BRACKETS = {"[": "]", "(": ")"}
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
# By TorchScript's kinds of types.
_READERS: dict[str, Callable[[str], Any]] = {
    "IntType": int,
    "FloatType": float,
    "NumberType": lambda word: int(word) if word.lstrip("+-").isdecimal() else float(word),
    "BoolType": lambda word: _FLAGS[word.lower()],
    "StringType": str,
    "NoneType": lambda word: {"none": None}[word.lower()],
}


@dataclasses.dataclass(frozen=True)
class _Parameter:
    name: str
    type: Any  # TorchScript's.
    has_default: bool = False


def make_arguments(
    model: torch.jit.ScriptModule | ExportedFile, words: Sequence[str], device: torch.device
) -> list[Any]:
    is_exported = isinstance(model, ExportedFile)
    if isinstance(model, ExportedFile) and model.inputs and not words:
        return model.examples(device)
    parameters = _parameters_of(model)
    signature = ", ".join(f"{each.name}: {each.type}" for each in parameters)
    generator = torch.Generator().manual_seed(0)
    arguments: list[Any] = []
    rest = iter(words)
    for word in rest:
        if word.startswith("@"):
            saved = _saved_arguments(os.path.expanduser(word[1:]), device)
            arguments += tree_leaves(saved) if is_exported else saved
        elif len(arguments) < len(parameters):
            parameter = parameters[len(arguments)]
            text = word if parameter.type.str() in ("str", "str?") else _rejoined(word, rest)
            arguments.append(_argument(text, parameter, generator, device))
        else:
            arguments.append(_rejoined(word, rest))

    required = sum(not each.has_default for each in parameters)
    if not required <= len(arguments) <= len(parameters):
        given = "1 input was" if len(arguments) == 1 else f"{len(arguments)} inputs were"
        raise CommandError(
            f"the model takes ({signature}), but {given} given. "
            "Give each tensor's shape, such as 1x3x224x224."
        )
    return arguments


def asks_for_gradients(words: Sequence[str]) -> bool:
    return any(word.lower().endswith(":grad") for word in words)


def _rejoined(word: str, rest: Iterator[str]) -> str:
    """A shell makes two words of an unquoted `[4, 8]`."""
    closing = _BRACKETS.get(word[:1], "")
    while closing not in word:
        following = next(rest, None)
        if following is None:
            raise CommandError(f"{word!r} lacks its {closing}")
        word += f" {following}"
    return word


def _within_brackets(word: str) -> str | None:
    """None if it has none."""
    is_enclosed = word[:1] in _BRACKETS and word.endswith(_BRACKETS[word[0]])
    return word[1:-1].strip().removesuffix(",") if is_enclosed else None


def _parameters_of(model: torch.jit.ScriptModule | ExportedFile) -> list[_Parameter]:
    if isinstance(model, ExportedFile):
        return [
            _Parameter(printable(each.name), getattr(torch._C, each.kind).get())
            for each in model.inputs
        ]
    forward: Any = model.forward
    arguments = forward.schema.arguments[1:]
    return [_Parameter(each.name, each.type, each.has_default_value()) for each in arguments]


def _saved_arguments(path: str, device: torch.device) -> list[Any]:
    try:
        saved = torch.load(path, map_location=device, weights_only=True)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:
        raise CommandError(f"{path} does not hold tensors that torch.save wrote") from error
    return list(saved) if isinstance(saved, tuple) else [saved]


def _argument(
    word: str, parameter: _Parameter, generator: torch.Generator, device: torch.device
) -> Any:
    kind = parameter.type
    if kind.kind() == "OptionalType":
        if word.lower() == "none":
            return None
        kind = kind.getElementType()
    if kind.kind() == "TensorType":
        return _random_tensor(word, generator, device)
    is_list = kind.kind() == "ListType"
    item_kind = kind.getElementType().kind() if is_list else kind.kind()
    if item_kind not in _READERS:
        raise CommandError(
            f"{parameter.name} is a {kind}. Write one with torch.save, and pass @FILE."
        )
    try:
        return _read_list(word, _READERS[item_kind]) if is_list else _READERS[item_kind](word)
    except (KeyError, ValueError) as error:
        raise CommandError(f"{word!r} does not suit {parameter.name}: {kind}") from error


def _read_list(word: str, read_item: Callable[[str], Any]) -> list[Any]:
    items = _within_brackets(word)
    if items is None:
        raise ValueError("A list has brackets.")
    return [read_item(item.strip()) for item in items.split(",")] if items else []


def _random_tensor(word: str, generator: torch.Generator, device: torch.device) -> torch.Tensor:
    parts = _TENSOR.fullmatch(word.strip().lower())
    shape = "" if parts is None else _within_brackets(parts["shape"]) or parts["shape"]
    if parts is None or not _SIZES.fullmatch(shape):
        raise CommandError(f"{word!r} is no shape. Write one as 1x3x224x224 or 8x128:int64.")
    dtype = getattr(torch, (parts["dtype"] or "float32").removeprefix("torch."), None)
    if not isinstance(dtype, torch.dtype):
        raise CommandError(f"{parts['dtype']!r} is no dtype. Try float32, bfloat16, int64 or bool.")
    sizes = [int(size) for size in re.findall(r"\d+", shape)]
    try:
        if dtype.is_floating_point or dtype.is_complex:
            values = torch.randn(sizes, generator=generator)
        else:
            values = torch.randint(2, sizes, generator=generator)
        return values.to(device, dtype).requires_grad_(parts["grad"] is not None)
    except (RuntimeError, TypeError) as error:
        raise CommandError(f"cannot make a tensor {word}: {str(error).splitlines()[0]}") from error
