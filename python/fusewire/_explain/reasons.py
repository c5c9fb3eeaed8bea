"""Why ATen ran an operator, where the library cannot say it all."""

from typing import Any

from fusewire._explain.source_lines import printable

IN_PLAN = "no generated kernel serves this call, so its plan calls ATen"
IN_PYTHON = "Python calls it, outside compiled code"
IN_BACKWARD = "autograd calls it, for the gradient of an operator that did not fuse"
_BETWEEN_PIECES = "it runs in Python, between the compiled parts of its graph"
_AROUND_GRAPH = "torch.compile calls it around a graph"

_AOT_AUTOGRAD = "/torch/_functorch/_aot_autograd/"


def reason_for_dispatch(step: dict[str, Any], caller: str | None) -> str:
    """`caller` is the name of the node or instruction that made the dispatch, if that is known."""
    if step["is_backward"] and step["group"] is None and caller != step["name"]:
        return _reason_within_graph(step) or IN_BACKWARD
    if step["is_from_python"]:
        return _reason_within_graph(step) or IN_PYTHON
    reason = reason_of(step) or "TorchScript runs it outside all groups"
    if caller is None or caller == step["name"]:
        return reason
    return f"it is part of {printable(caller)}: {reason}"


def reason_of(step: dict[str, Any]) -> str:
    reason = printable(step["reason"])
    return f"{reason}, so ATen runs this part of the group" if step["shares_reason"] else reason


def _reason_within_graph(step: dict[str, Any]) -> str | None:
    """None unless Python dispatched it while it ran a graph of `torch.compile`."""
    files = [each["file"] for each in step["sources"] if not each["file"].endswith("/_ops.py")]
    if not any(_AOT_AUTOGRAD in file for file in files):
        return None
    return _AROUND_GRAPH if _AOT_AUTOGRAD in files[0] else _BETWEEN_PIECES
