"""Makes TorchScript functions that have never run, quickly."""

import copy
import dataclasses
import functools
import io
import math
import string
import textwrap
import types

import torch
import torch.nn.functional as F

_NAMES_IN_SOURCE = {"torch": torch, "F": F, "math": math}


def fresh(function):
    """A scripted copy of a Python function that shares no profile, group or plan with another."""
    return _copy(torch.jit.script(function))


def scripted_copy(module):
    """The same for a module. Instances of one class share their graphs, so it gets a new class."""
    module = copy.deepcopy(module)
    module.__class__ = type(type(module).__name__, (type(module),), _class_body(type(module)))
    return torch.jit.script(module)


def loaded_frozen(module):
    """A frozen copy of a module, saved and loaded, so that only its graph has its weights."""
    saved = torch.jit.freeze(scripted_copy(module.eval())).save_to_buffer()
    return torch.jit.load(io.BytesIO(saved))


def _class_body(base):
    return {"__annotations__": getattr(base, "__annotations__", {})}


def stock(function):
    """A reference for the few places where TorchScript itself differs from eager.

    `function` is anything `check` takes but a module. Every call is some copy's first, which no
    fuser sees.
    """
    return Stock(function)


@dataclasses.dataclass(frozen=True)
class Stock:
    function: object

    def __call__(self, *arguments):
        return prepare(self.function, arguments)[1](*arguments)


def prepare(function, arguments):
    """The eager function and a fresh scripted one, from a Python function or source text."""
    if not isinstance(function, str):
        return function, fresh(function)
    eager, scripted = _compile(function, tuple(_annotation(value) for value in arguments))
    return eager, _copy(scripted)


def _copy(scripted):
    # torch.jit.script remembers its result, so each function is parsed once, and never run itself.
    return torch._C._create_function_from_graph(scripted.name, scripted.graph.copy())


def _annotation(value):
    if isinstance(value, torch.Tensor):
        return "Tensor"
    if isinstance(value, list):
        return f"List[{_annotation(value[0]) if value else 'int'}]"
    return "Optional[Tensor]" if value is None else type(value).__name__


def python_function(text, argument_count):
    """From source text, as `check` takes it."""
    names = string.ascii_lowercase[:argument_count]
    namespace = dict(_NAMES_IN_SOURCE)
    exec(f"def function({', '.join(names)}):\n{_body(text)}\n", namespace)
    return namespace["function"]


def _body(text):
    body = textwrap.dedent(text).strip()
    return textwrap.indent(body if "return " in body else f"return {body}", "    ")


@functools.cache
def _compile(text, annotations):
    names = string.ascii_lowercase[: len(annotations)]
    typed = ", ".join(f"{name}: {kind}" for name, kind in zip(names, annotations, strict=True))
    resolve = torch._jit_internal.createResolutionCallbackFromEnv(
        types.SimpleNamespace(**_NAMES_IN_SOURCE)
    )
    unit = torch.jit.CompilationUnit()
    unit.define(f"def function({typed}):\n{_body(text)}\n", resolve)
    return python_function(text, len(annotations)), unit.function
