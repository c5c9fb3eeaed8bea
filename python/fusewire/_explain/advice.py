"""The notes that follow an explanation's headline."""

import dataclasses
from collections.abc import Iterator

import torch

from fusewire._explain import reasons
from fusewire._explain.findings import duration
from fusewire._explain.report import Kind, Report
from fusewire._library import library

# For each step, and generous, so that the recording alone brings no note.
_SECONDS_TO_RECORD = 2e-4


@dataclasses.dataclass(frozen=True)
class Circumstances:
    """What is known of a call besides its steps."""

    ran_graph: bool
    result_needs_gradient: bool
    compiled_again: bool  # `torch.compile` did, during the last call.
    waited_for_gpu: bool
    seconds: float


def advice_on(report: Report, call: Circumstances) -> Iterator[str]:
    if not library.fusewire_is_enabled() or not torch._C._jit_texpr_fuser_enabled():
        yield "Fusion is off. See FUSEWIRE, fusewire.set_enabled and torch.jit.fuser."
    else:
        yield from _on_gradients(report, call)
        yield from _on_uncompiled_code(report, call)
    if call.compiled_again:
        yield "torch.compile compiled again on the last call. TORCH_LOGS=recompiles says why."
    if call.seconds > 2 * report.seconds + _SECONDS_TO_RECORD * (10 + _count_records(report)):
        yield (
            f"A whole call took {duration(call.seconds)}. The rest went to Python, to "
            "TorchScript's interpreter, to views and to the recording itself."
        )
    if report.forks:
        yield "What runs on other threads, as after torch.jit.fork, is not shown."
    if call.waited_for_gpu:
        yield "Each step was launched and awaited alone, so a GPU's short steps look longer."


def _count_records(report: Report) -> int:
    """The turns of a loop within a plan cost the recording next to nothing."""
    return sum(step.runs if step.kind is Kind.ATEN else 1 for step in report.steps)


def _on_gradients(report: Report, call: Circumstances) -> Iterator[str]:
    if any(step.is_backward for step in report.steps):
        return  # The call cannot do without them.
    if call.result_needs_gradient:
        costs_fusion = any("gradient" in each or "derivative" in each for each in report.reasons())
        effect = "less fuses" if costs_fusion else "it keeps values for them"
        yield f"This call needs gradients, so {effect}. For inference, use torch.no_grad()."
    elif report.is_differentiated:
        yield "The model's second call needed gradients, so less fuses. Save it and load it again."


def _on_uncompiled_code(report: Report, call: Circumstances) -> Iterator[str]:
    if not call.ran_graph:
        yield (
            "torch.compile gave Fusewire no graph with an operator. It has another back end, it "
            "skipped the model, or the model computes nothing. Try "
            'torch.compile(model, backend="fusewire", fullgraph=True).'
        )
    elif any("did not offer" in each for each in report.reasons()):
        yield (
            "TorchScript optimises a graph once, on its second call, and Fusewire was not loaded "
            "or was off then. Import it earlier, or save the model and load it again."
        )
    elif reasons.IN_PYTHON in report.reasons():
        yield (
            "Some operators run outside compiled code. Compile the code that calls them. If "
            "torch.compile has it already, TORCH_LOGS=graph_breaks says why it leaves them out."
        )
