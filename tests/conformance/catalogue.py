"""The calls that `op_db` describes. Importing it takes seconds, and changes torch's settings."""

import functools
import itertools

import torch
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree as pytree

from conformance.cases import Case
from harness import ALL_DTYPES
from harness.outcome import tensors_in

# Random entries seed the generator themselves, which a graph would not repeat. The harness does it.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)

ENTRIES = {
    entry.full_name: entry
    for entry in common_methods_invocations.op_db
    if not entry.name.startswith("jiterator")  # These launch kernels that no graph can hold.
}

# With a dtype that the entry does not take, all samples tend to raise for that one reason.
_SAMPLES_OF_UNSUPPORTED_DTYPE = 6


def dtypes_of(entry, device):
    """Those that Fusewire compiles, whether the entry takes them or not, and its other ones."""
    return [*ALL_DTYPES, *sorted(entry.supported_dtypes(device) - set(ALL_DTYPES), key=str)]


def sample_cases(entry, dtype, device, in_place):
    operator = entry.inplace_variant if in_place else entry.op
    if operator is None:
        return []
    samples = _samples(entry.full_name, dtype, device)
    return _cases("in-place sample" if in_place else "sample", operator, samples)


def error_cases(entry, device):
    if entry.error_inputs_func is None:
        return []
    torch.manual_seed(0)
    samples = [error.sample_input for error in entry.error_inputs_func(entry, device)]
    return _cases("error input", entry.op, samples)


@functools.lru_cache(maxsize=1)
def _samples(name, dtype, device):
    entry = ENTRIES[name]
    torch.manual_seed(0)
    if entry.supports_dtype(dtype, device):
        return list(entry.sample_inputs_func(entry, device, dtype, False))
    try:
        samples = entry.sample_inputs_func(entry, device, dtype, False)
        return list(itertools.islice(samples, _SAMPLES_OF_UNSUPPORTED_DTYPE))
    except Exception:  # Nothing promises that the samples can be made.
        return []


def _cases(kind, operator, samples):
    """Leaves out samples with sparse tensors, which the harness cannot copy."""
    cases = [_case(f"{kind} {index}", operator, sample) for index, sample in enumerate(samples)]
    return [case for case in cases if all(t.layout == torch.strided for t in case.tensors)]


def _case(name, operator, sample):
    arguments = ((sample.input, *sample.args), sample.kwargs)
    leaves, structure = pytree.tree_flatten(arguments, is_leaf=_is_size)

    def function(*tensors):
        remaining = iter(tensors)
        filled = [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        positional, named = pytree.tree_unflatten(filled, structure)
        return tuple(tensors_in(operator(*positional, **named)))

    tensors = tuple(leaf.detach() for leaf in leaves if isinstance(leaf, torch.Tensor))
    settings = pytree.tree_map_only(torch.Tensor, lambda _: "T", arguments, is_leaf=_is_size)
    return Case(name, function, tensors, str(settings))


def _is_size(node):
    return isinstance(node, torch.Size)
