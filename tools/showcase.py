"""What tools/demo runs: code from other projects, unchanged, in a process that imports fusewire."""

import collections
import dataclasses
import textwrap
import warnings
from collections.abc import Iterator

import torch
import torchvision.ops
from torch import Tensor
from transformers import GPT2Config
from transformers.models.gpt2.modeling_gpt2 import GPT2Block

from benchmark.engines import Contestant
from benchmark.measurement import outputs
from benchmark.timing import race, time_calls
from benchmark.workloads import Arguments, Function
from fusewire import _testing


@dataclasses.dataclass(frozen=True)
class Example:
    title: str
    eager: Function
    compiled: Function
    arguments: Arguments


def random_boxes(count: int) -> Tensor:
    corners = torch.rand(count, 2)
    return torch.cat([corners, corners + 0.1 + torch.rand(count, 2)], 1)


def examples(device: str) -> Iterator[Example]:
    iou = torchvision.ops.generalized_box_iou
    yield Example(
        "torchvision's generalized_box_iou, scripted, on 1,000 x 1,000 boxes",
        iou,
        torch.jit.script(iou),
        (random_boxes(1000).to(device), random_boxes(1000).to(device)),
    )

    config = GPT2Config(n_embd=256, n_head=4)
    config._attn_implementation = "sdpa"
    block = GPT2Block(config, layer_idx=0).to(device).eval()
    tokens = torch.randn(4, 128, config.n_embd, device=device)
    yield Example(
        "transformers' GPT-2 block, traced and frozen, 256 wide, on 4 x 128 tokens",
        block,
        torch.jit.freeze(torch.jit.trace(block, tokens)),
        (tokens,),
    )


def operators(block: torch.Graph | torch.Block) -> Iterator[torch.Node]:
    """The groups and ATen operators that make tensors, in `block` and the blocks below it."""
    for node in block.nodes():
        makes_tensor = any("Tensor" in str(value.type()) for value in node.outputs())
        if node.kind().startswith("fusewire::") or (
            node.kind().startswith("aten::") and makes_tensor
        ):
            yield node
        for inner in node.blocks():
            yield from operators(inner)


def print_operators(label: str, nodes: list[torch.Node]) -> None:
    counts = collections.Counter(node.kind().removeprefix("aten::") for node in nodes)
    names = [name if count == 1 else f"{name} x{count}" for name, count in counts.items()]
    print_line(label, ", ".join(names) or "nothing")


def print_line(label: str, text: str) -> None:
    print(textwrap.fill(text, 100, initial_indent=f"  {label:<12}", subsequent_indent=" " * 14))


def show(example: Example) -> None:
    print(f"\n{example.title}", flush=True)
    eager, fused = Contestant(example.eager), Contestant(example.compiled)
    time_calls(fused, example.arguments, 3)  # TorchScript optimises a graph on its second call.
    refusals = _testing.take_log()["refusals"]
    expected = outputs(eager, example.arguments)[0]
    actual = outputs(fused, example.arguments)[0]
    kernel_launches = _testing.take_log()["kernel_launches"]

    nodes = list(operators(torch.jit.last_executed_optimized_graph()))
    for group in (node for node in nodes if node.hasAttribute("Subgraph")):
        print_operators("group", list(operators(group.g("Subgraph"))))
    for refusal in refusals:
        print_line("refused", f"{refusal['op']}: {refusal['reason']}")
    print_operators("outside", [node for node in nodes if not node.hasAttribute("Subgraph")])
    print_line("kernels", f"{kernel_launches} a call")

    difference, largest = (actual - expected).abs().max(), expected.abs().max()
    print_line("difference", f"at most {difference:.1e} from eager, in values up to {largest:.1f}")
    seconds = race({"eager": eager, "fused": fused}, example.arguments)
    speed_up = seconds["eager"] / seconds["fused"]
    times = ", ".join(f"{name} {value * 1e3:.2f} ms" for name, value in seconds.items())
    print_line("speed-up", f"{speed_up:.2f}x ({times})")


def main() -> None:
    warnings.filterwarnings("ignore", message=r".*torch\.jit.* is deprecated")
    warnings.filterwarnings("ignore", category=torch.jit.TracerWarning)
    _testing.restore_torchscript()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"PyTorch {torch.__version__} on {device}")
    torch.manual_seed(0)
    with torch.no_grad():
        for example in examples(device):
            show(example)


if __name__ == "__main__":
    main()
