"""What the tests of a backward pass's operators share."""

import torch

from harness import backends, check


def aten(*calls):
    """Source text for these calls of operators in the `aten` namespace."""
    return tuple(f"torch.ops.aten.{call}" for call in calls)


def in_both_formats(*tensors):
    """All of them as they are, and all with their channels last."""
    moved = [t.movedim(1, -1).contiguous().movedim(-1, 1) if t.dim() > 2 else t for t in tensors]
    return [tensors, tuple(moved)]


def wanted(source, mask):
    """Only those results: TorchScript cannot return the undefined tensors that the others are."""
    if all(mask):
        return source
    items = "".join(f"results[{position}], " for position in range(3) if mask[position])
    return f"results = {source}\nreturn {items}"


def on_device(tensor):
    """For a forward pass, whose saved results differ between devices."""
    return tensor.to(backends.current().device)


def check_raises(source, *arguments):
    """The operator is refused, and ATen raises."""
    __tracebackhide__ = True
    report = check(source, arguments)
    assert report.calls[0].refusals
    assert not any(call.fused_calls for call in report.calls), f"eager takes {source}"


def parameter_types(dtype):
    """Those that a normalisation of `dtype` takes on the CPU."""
    return sorted({dtype, torch.promote_types(dtype, torch.float32)}, key=str)
