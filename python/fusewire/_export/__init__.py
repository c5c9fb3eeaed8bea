"""`fusewire.load`. The library reads and runs the program: see fuser/frontend/export."""

import copy
import ctypes
import dataclasses
import io
import os
import warnings
import weakref
from collections.abc import Sequence
from typing import IO, Any

import torch
from torch.utils._pytree import tree_structure

from fusewire._export.trees import CallingConvention, only_item
from fusewire._library import ask, library

# What `torch.ops.fusewire.run_model.default` calls, without its two frames of Python.
_run: Any = torch.ops.fusewire.run_model.default._op

_LEAVES = (torch.Tensor, int, float, str, type(None))
_VMAP_MODULE = "torch._functorch.predispatch"


@dataclasses.dataclass(frozen=True)
class FlatInput:
    name: str
    kind: str  # As TorchScript names kinds of types: "TensorType", "IntType" and so on.


class _Handle:
    """Owns a model of the library's."""

    def __init__(self, address: int) -> None:
        self.address = address
        # Another thread may still be in a call when the interpreter exits.
        weakref.finalize(self, library.fusewire_free_model, ctypes.c_void_p(address)).atexit = False


def _raise_if_interrupted() -> None:
    """If a signal has ended a loop of the model, Python raises its handler's exception on entering
    any function. See fuser/support/interrupts.h."""


class ExportedModel:
    """What `fusewire.load` gives. Call it as the module that was exported.

    `copy.deepcopy` gives a model with a copy of the state, which shares all other weights.
    """

    def __init__(self, description: dict[str, Any]) -> None:
        self._handle = _Handle(description["handle"])
        self._program_name: str = description["program"]
        self._inputs = [FlatInput(**each) for each in description["inputs"]]
        self._convention = CallingConvention(description["convention"])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        convention = self._convention
        is_flat = not kwargs and len(args) == convention.flat_count
        leaves = args if is_flat else convention.flatten(args, kwargs)
        return convention.nest_results(self._run_flat(leaves))

    def _run_flat(self, leaves: Sequence[Any]) -> Any:
        try:
            return _run(self._handle.address, leaves)
        except (RuntimeError, TypeError):
            _raise_if_interrupted()
            self._raise_for_strange_input(leaves)
            raise

    def _raise_for_strange_input(self, leaves: Sequence[Any]) -> None:
        """PyTorch's own message for an object that it cannot pass names no input."""
        for declared, leaf in zip(self._inputs, leaves, strict=False):
            if not isinstance(leaf, _LEAVES):
                name, kind = declared.name, type(leaf).__name__
                message = f"The input {name} is a {kind}, which the program does not take"
                raise TypeError(message) from None

    def state(self) -> dict[str, torch.Tensor]:
        """The buffers and parameters that the program may write or return, by their qualified
        names. Later calls see any write to them."""
        return dict(torch.ops.fusewire.state_of_model(self._handle.address))

    def __copy__(self) -> "ExportedModel":
        same = object.__new__(type(self))
        vars(same).update(vars(self))
        return same

    def __deepcopy__(self, _memo: dict[int, Any]) -> "ExportedModel":
        clone = copy.copy(self)
        clone._handle = _Handle(torch.ops.fusewire.clone_model(self._handle.address))
        return clone

    def __reduce__(self) -> str:
        raise TypeError("A loaded model cannot be pickled. Load its file in the other process.")

    def __repr__(self) -> str:
        return f"<fusewire.ExportedModel({self._convention})>"


def load(
    source: "str | os.PathLike[str] | IO[bytes] | torch.export.ExportedProgram",
    device: str | torch.device | None = None,
) -> ExportedModel:
    """A model that runs what `torch.export` made, with its own copy of the weights.

    `source` is the path of a .pt2 file, such a file open for reading bytes, or the program itself.
    All weights, and all tensors that the program makes, go to `device`. Without one they are where
    they were when it was saved. A file that cannot be loaded raises a `ValueError` with the cause.
    """
    name, contents = _read(source)
    place = None if device is None else str(torch.device(device)).encode()
    size = ctypes.c_size_t(len(contents or b""))
    answer = ask("fusewire_load_model", os.fsencode(name), contents, size, place)
    if "failure" in answer:
        if answer["is_internal"]:
            raise RuntimeError(f"Fusewire failed to load {name}: {answer['failure']}")
        raise ValueError(answer["failure"])
    try:
        model = ExportedModel(answer)
    except Exception as error:  # A registered class reads its own part of the file.
        raise ValueError(f"Cannot load {name}: its containers are unusable: {error}.") from error
    if isinstance(source, torch.export.ExportedProgram):
        results = source.call_spec.out_spec
        model._convention.nest_results = only_item if results.is_leaf() else results.unflatten
    for warning in answer["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return model


def _with_only_operators(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """PyTorch cannot save `flex_attention`, and `vmap` leaves calls of Python functions."""
    from fusewire._compile.flex_attention import expand_flex_attention  # It imports Dynamo.

    targets = {
        node.target
        for module in program.graph_module.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
    }
    has_vmap = any(getattr(each, "__module__", None) == _VMAP_MODULE for each in targets)
    if not has_vmap and torch.ops.higher_order.flex_attention not in targets:
        return program
    stand_in = copy.copy(program)
    stand_in._graph_module = copy.deepcopy(program.graph_module)
    expand_flex_attention(stand_in.graph_module, always=True)
    retraced: torch.export.ExportedProgram = stand_in.run_decompositions({})
    return retraced


def _save_with_flat_results(program: torch.export.ExportedProgram) -> bytes:
    """PyTorch cannot save all containers that a program may return, such as that of `max`."""
    root: Any = program.module_call_graph[0]
    flat = tree_structure([0] * root.signature.out_spec.num_leaves)
    signature = dataclasses.replace(root.signature, out_spec=flat)
    stand_in = copy.copy(program)
    stand_in._module_call_graph = [dataclasses.replace(root, signature=signature)]
    stand_in._example_inputs = None
    saved = io.BytesIO()
    torch.export.save(stand_in, saved)
    return saved.getvalue()


def _read(source: Any) -> tuple[str, bytes | None]:
    """A name for errors and the file's contents, or a path and None."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb"):  # It raises the usual errors, such as `FileNotFoundError`.
            return os.fsdecode(source), None
    if isinstance(source, torch.export.ExportedProgram):
        return "the program", _save_with_flat_results(_with_only_operators(source))
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        raise TypeError(
            "load takes a path, a file that is open for reading bytes, or an ExportedProgram, "
            f"and not a {type(source).__name__}"
        )
    return str(getattr(source, "name", "the file")), bytes(source.read())
