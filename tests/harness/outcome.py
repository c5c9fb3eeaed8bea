"""Everything that a caller can observe of one call, and the comparison of two such records."""

import dataclasses
from typing import Any

import torch
from torch.utils import _pytree as pytree

# A larger storage is compared only where a tensor views it: its other pages may never be touched.
_LARGEST_STORAGE_COMPARED = 1 << 22


@dataclasses.dataclass
class Outcome:
    inputs: list[torch.Tensor]
    storages_before: list[torch.Tensor | None]
    versions_bumped: list[bool] = dataclasses.field(default_factory=list)
    result: Any = None
    error: Exception | None = None
    gradients: tuple[torch.Tensor | None, ...] = ()


def tensors_in(tree):
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def whole_storage(tensor):
    """All the memory that `tensor` is a view of, as a vector."""
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def observe(function, arguments):
    """Calls `function`, and then its backward pass if there is one."""
    inputs = tensors_in(arguments)
    outcome = Outcome(inputs, [_snapshot(tensor) for tensor in inputs])
    versions = [_version(tensor) for tensor in inputs]
    try:
        outcome.result = _as_in_torchscript(function(*arguments))
    except Exception as error:
        outcome.error = error
    outcome.versions_bumped = [_version(t) != old for t, old in zip(inputs, versions, strict=True)]
    outcome.gradients = _gradients(tensors_in(outcome.result), inputs)
    return outcome


def _as_in_torchscript(result):
    """TorchScript returns sizes as lists, and operators' named results as plain tuples."""
    if isinstance(result, torch.Size | list):
        return [_as_in_torchscript(item) for item in result]
    if isinstance(result, tuple):
        return tuple(_as_in_torchscript(item) for item in result)
    return result


def _version(tensor):
    return None if tensor.is_inference() else tensor._version


def _snapshot(tensor):
    if tensor.untyped_storage().nbytes() > _LARGEST_STORAGE_COMPARED:
        return None
    return whole_storage(tensor).view(torch.uint8).clone()


def _gradients(outputs, inputs):
    outputs = [output for output in outputs if output.requires_grad]
    inputs = [tensor for tensor in inputs if tensor.requires_grad]
    if not outputs or not inputs:
        return ()
    weights = [torch.linspace(0.5, 1.5, y.numel()).view(y.shape).to(y) for y in outputs]
    return torch.autograd.grad(outputs, inputs, weights, allow_unused=True)


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Asserts that an `actual` outcome is the `expected` one."""

    exact: bool
    signed_zeros: bool

    def results(self, actual, expected):
        got, got_structure = pytree.tree_flatten(actual.result)
        wanted, wanted_structure = pytree.tree_flatten(expected.result)
        assert got_structure == wanted_structure
        for index, (left, right) in enumerate(zip(got, wanted, strict=True)):
            if isinstance(right, torch.Tensor):
                self._tensors(left, right, f"output {index}")
            else:
                # repr tells 1 from 1.0, and 0.0 from -0.0.
                assert repr(left) == repr(right), f"output {index}"
        assert _aliasing(actual) == _aliasing(expected), "aliasing among the inputs, then outputs"
        torch.testing.assert_close(actual.gradients, expected.gradients, equal_nan=True)

    def inputs(self, actual, expected):
        for index, (left, right) in enumerate(zip(actual.inputs, expected.inputs, strict=True)):
            self._tensors(left, right, f"input {index} afterwards")
            befores = actual.storages_before[index], expected.storages_before[index]
            if befores[0] is not None and torch.equal(*befores):
                self.values(whole_storage(left), whole_storage(right), f"input {index}'s storage")
        assert actual.versions_bumped == expected.versions_bumped, "which inputs count as written"

    def _tensors(self, actual, expected, what):
        got, wanted = _metadata(actual), _metadata(expected)
        assert got == wanted, f"{what} has {dict(got.items() - wanted.items())}, not as in {wanted}"
        self.values(actual.detach(), expected.detach(), what)

    def values(self, actual, expected, what):
        if not torch.equal(actual, expected):  # Far quicker than assert_close.
            tolerances = {"rtol": 0, "atol": 0} if self.exact else {}
            torch.testing.assert_close(
                actual, expected, equal_nan=True, msg=lambda text: f"{what}: {text}", **tolerances
            )
        if self.signed_zeros and expected.is_floating_point():
            wrong = (actual == 0) & (expected == 0) & (actual.signbit() != expected.signbit())
            places = wrong.flatten().nonzero().flatten().tolist()
            assert not places, f"{what}: zeros of the wrong sign at {places[:5]}"


def _metadata(tensor):
    return {
        "dtype": tensor.dtype,
        "device": tensor.device,
        "sizes": tuple(tensor.shape),
        "strides": tensor.stride(),
        "requires_grad": tensor.requires_grad,
    }


def _aliasing(outcome):
    """For each tensor that shares memory: with which first, whether it is that one, and where."""
    tensors = outcome.inputs + tensors_in(outcome.result)
    storages = [tensor.untyped_storage()._cdata for tensor in tensors]
    identities = [id(tensor) for tensor in tensors]
    return {
        index: {
            "storage_of": storages.index(storages[index]),
            "same_tensor_as": identities.index(id(tensor)),
            "offset": tensor.storage_offset(),
        }
        for index, tensor in enumerate(tensors)
        if storages.count(storages[index]) > 1
    }
