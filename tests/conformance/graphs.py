"""The ways from a Python function of tensors to a graph.

Tracing is what users do, and leaves numbers as 0-dim tensors and sizes as chains of nodes.
Transcribing gives the overloads that scripting would, and also works for a call that raises.
For FX, a traced graph has the operators that AOTAutograd emits, and a transcribed one whole ones.
"""

import contextlib
import dataclasses

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness import fx_graphs

# Numbered as in c10.
_MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
)


class Inexpressible(Exception):
    """No graph does what the function does."""


@dataclasses.dataclass
class Program:
    graph: torch.Graph
    numbers: tuple = ()  # The arguments that follow the tensors.

    def instantiate(self):
        """A function that has never run."""
        return torch._C._create_function_from_graph("case", self.graph.copy())

    def structure(self):
        """Equal for graphs that differ at most in the sizes that a trace noted."""
        names = {value.unique(): position for position, value in enumerate(self.graph.inputs())}
        parts = [value.type().kind() for value in self.graph.inputs()]
        for node in self.graph.nodes():
            parts.append((node.kind(), *(names[value.unique()] for value in node.inputs())))
            for value in node.outputs():
                names[value.unique()] = len(names)
                if node.kind() == "prim::Constant":
                    parts.append(_spell(value.toIValue()))
        return (*parts, *(names[value.unique()] for value in self.graph.outputs()))


@dataclasses.dataclass
class FxProgram:
    recording: fx_graphs.Recording
    numbers = ()

    def instantiate(self):
        return self.recording.compile()

    def structure(self):
        return self.recording.structure()

    def calling(self, run):
        """A function of the case's tensors, from one that `instantiate` gave."""
        return lambda *tensors: self.recording.call(run, tensors)


def _spell(constant):
    if isinstance(constant, torch.Tensor):
        return repr((constant.dtype, constant.device, constant.stride(), constant.tolist()))
    return repr(constant)


def trace(function, tensors):
    try:
        return Program(torch.jit.trace(function, tensors, check_trace=False).graph)
    except Exception as error:
        raise Inexpressible from error


def transcribe(function, tensors, numbers_are_arguments):
    """A node for each ATen call that `function` makes, up to and including one that raises."""
    scribe = _Scribe(tensors, numbers_are_arguments)
    results = None
    # With autograd out of the way, composite operators arrive whole.
    with contextlib.suppress(Exception), torch._C._AutoDispatchBelowAutograd(), scribe:
        results = function(*tensors)
    if results is None and scribe.outputs_of_failed_call is None:
        raise Inexpressible  # Python raised before ATen was called, or a call has no node.
    outputs = scribe.outputs_of_failed_call if results is None else map(scribe.value_of, results)
    return scribe.finish(list(outputs))


class _Scribe(TorchDispatchMode):
    def __init__(self, tensors, numbers_are_arguments):
        super().__init__()
        self._graph = torch.Graph()
        self._numbers_are_arguments = numbers_are_arguments
        self._numbers = []
        self._values = {}  # By a tensor's id: its value, and itself to keep that id taken.
        self.outputs_of_failed_call = None
        for tensor in tensors:
            self._define(tensor, self._graph.addInput())

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        self.outputs_of_failed_call = None
        outputs = self._add_node(operator._schema, args, kwargs)
        self.outputs_of_failed_call = outputs
        result = operator(*args, **kwargs)
        self.outputs_of_failed_call = None
        for item, value in zip(result if len(outputs) > 1 else [result], outputs, strict=False):
            self._define(item, value)
        return result

    def value_of(self, tensor):
        known = self._values.get(id(tensor))
        return known[0] if known else self._graph.insertConstant(tensor.clone())

    def finish(self, outputs):
        kinds = torch.TupleType([value.type() for value in outputs])
        self._graph.registerOutput(*self._insert("prim::TupleConstruct", outputs, [kinds]))
        return Program(self._graph, tuple(self._numbers))

    def _add_node(self, schema, args, kwargs):
        inputs = []
        for position, parameter in enumerate(schema.arguments):
            if position < len(args) or parameter.name in kwargs:
                given = args[position] if position < len(args) else kwargs[parameter.name]
                inputs.append(self._argument(given, parameter.type, self._numbers_are_arguments))
            else:
                inputs.append(self._argument(parameter.default_value, parameter.type, False))
        outputs = self._insert(schema.name, inputs, [result.type for result in schema.returns])
        if not outputs or outputs[0].node().schema() == "(no schema)":
            raise Inexpressible
        return outputs

    def _argument(self, given, kind, may_vary):
        if isinstance(given, torch.Tensor):
            return self.value_of(given)
        if isinstance(given, list | tuple):
            kind = kind.getElementType() if isinstance(kind, torch.OptionalType) else kind
            items = [self._argument(item, kind.getElementType(), may_vary) for item in given]
            return self._insert("prim::ListConstruct", items, [kind])[0]
        if isinstance(given, torch.memory_format):
            return self._graph.insertConstant(_MEMORY_FORMATS.index(given))
        if may_vary and type(given) in (int, float):
            self._numbers.append(given)
            kind = torch.IntType.get() if isinstance(given, int) else torch.FloatType.get()
            return self._graph.addInput().setType(kind)
        return self._graph.insertConstant(given)

    def _define(self, result, value):
        if isinstance(result, torch.Tensor):
            self._values[id(result)] = (value, result)
        elif isinstance(result, list) and all(isinstance(item, torch.Tensor) for item in result):
            items = self._insert(
                "prim::ListUnpack", [value], [torch.TensorType.get()] * len(result)
            )
            for tensor, item in zip(result, items, strict=True):
                self._define(tensor, item)

    def _insert(self, name, inputs, output_kinds):
        node = self._graph.insertNode(self._graph.create(name, inputs, len(output_kinds)))
        return [value.setType(k) for value, k in zip(node.outputs(), output_kinds, strict=True)]
