"""Gives each side of a comparison its own arguments."""

import torch
from torch.utils import _pytree as pytree

from harness.outcome import whole_storage


def make_arguments(call, device, moves_tensors=True):
    """New arguments on `device`, from a tuple or a maker of one. Seeds the generators.

    Without `moves_tensors`, each of a tuple's tensors is copied on its own device.
    """
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_available():  # A function of CPU tensors may draw there too.
        torch.cuda.manual_seed(0)
    if not callable(call):
        return copy_arguments(call, device if moves_tensors else None)
    return call() if device == "cpu" else copy_arguments(call(), device)


def describe(arguments):
    def summary(tensor):
        return f"{tensor.dtype}{list(tensor.shape)}@{tensor.stride()}+{tensor.storage_offset()}"

    return str(pytree.tree_map_only(torch.Tensor, summary, arguments))


def copy_arguments(arguments, device=None):
    """Unlike `clone` and `to`, keeps odd strides, offsets, and what shares memory with what."""
    storages, copies = {}, {}

    def copy(tensor):
        target = device or tensor.device
        key = tensor.untyped_storage()._cdata
        if key not in storages:
            storages[key] = whole_storage(tensor).to(target, copy=True).untyped_storage()
        if id(tensor) not in copies:
            view = torch.empty(0, dtype=tensor.dtype, device=target)
            view.set_(storages[key], tensor.storage_offset(), tensor.shape, tensor.stride())
            copies[id(tensor)] = view.requires_grad_(tensor.requires_grad)
        return copies[id(tensor)]

    return pytree.tree_map_only(torch.Tensor, copy, tuple(arguments))
