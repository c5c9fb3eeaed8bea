"""`fusewire.explain`: calls a model, and reports how it ran."""

from collections.abc import Callable
from typing import Any

from fusewire._explain import notebook, terminal
from fusewire._explain.recording import record
from fusewire._explain.report import Report


class Explanation:
    """Print it, or leave it as the value of a notebook's cell. Its wording may change."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def details(self) -> str:
        """Every step, source line and reason, however many there are."""
        return terminal.render_details(self._report)

    def code(self) -> str:
        """The whole loops and code of each kernel."""
        return terminal.render_code(self._report)

    def __repr__(self) -> str:
        return terminal.render(self._report)

    def _repr_html_(self) -> str:
        return notebook.render(self._report)


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """What `model(*args, **kwargs)` runs, how long each step takes, and why ATen runs some.

    `model` is scripted, traced, loaded by `torch.jit.load` or `fusewire.load`, or compiled with
    `backend="fusewire"`, or calls such code. Anything else is scripted first. It is called four
    times. The model, the arguments and PyTorch's random generators are left as they were.
    """
    return Explanation(record(model, args, kwargs))
