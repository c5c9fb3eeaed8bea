"""Programs of the kinds that people ship, each through the interface that they would use."""

import copy
import dataclasses
import itertools
import random
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import fusewire
from benchmark import recurrences, report, served_models
from benchmark.decoder import Decoder, Shape
from benchmark.differentiated import DIFFERENTIATED
from benchmark.engines import Contestant
from benchmark.measurement import COLD_CALLS, check_result, outputs
from benchmark.script_training import scripted_copy
from benchmark.timing import race, time_calls

ENGINES = ("eager", "stock", "fusewire")
_SMALL_DECODER = Shape(8, 576, 1536, heads=9, key_heads=3, vocabulary=16000, context=2048)


@dataclasses.dataclass(frozen=True)
class Application:
    module: nn.Module
    calls: Sequence[tuple[Tensor, ...]]  # They are timed as one sequence.
    # For TorchScript. Without it, the module goes through `torch.compile`.
    script: Callable[[nn.Module], Callable[..., Tensor]] | None = None
    needs_gradients: bool = False

    def to(self, device: str) -> "Application":
        def moved(tensor: Tensor) -> Tensor:
            return tensor.detach().to(device).requires_grad_(tensor.requires_grad)

        calls = [tuple(map(moved, arguments)) for arguments in self.calls]
        return dataclasses.replace(self, module=self.module.to(device), calls=calls)


def _frozen(module: nn.Module) -> Callable[..., Tensor]:
    frozen: Callable[..., Tensor] = torch.jit.freeze(torch.jit.script(module))
    return frozen


def _optimised(module: nn.Module) -> Callable[..., Tensor]:
    optimised: Callable[..., Tensor] = torch.jit.optimize_for_inference(torch.jit.script(module))
    return optimised


def _perceptron(widths: Sequence[int], activation: type[nn.Module]) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, results in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, results), activation()]
    return nn.Sequential(*layers[:-1])


def _policy() -> Application:
    module = _perceptron([48, 512, 256, 128, 12], nn.ELU)
    return Application(module, [(torch.randn(1, 48),)], script=_frozen)


def _dynamic_batches() -> Application:
    module = _perceptron([40, *range(144, 48, -8), 10], nn.ReLU)
    counts = random.Random(0).sample(range(2, 256), 250)
    return Application(module, [(torch.randn(n, 40),) for n in counts], script=_frozen)


def _served(make: Callable[[], served_models.Served]) -> Application:
    module, arguments = make()
    return Application(module, [arguments], script=_frozen)


def _optimised_cnn() -> Application:
    return dataclasses.replace(_served(served_models.small_cnn), script=_optimised)


def _recurrence(name: str) -> Application:
    return Application(*recurrences.SCRIPTED[name](), script=scripted_copy)


def _solver_loop() -> Application:
    return Application(recurrences.Solver(), [(torch.rand(64, 512),)])


def _decode(dtype: torch.dtype) -> Application:
    calls = [(torch.tensor([[7]]), torch.tensor([position])) for position in (100, 101)]
    return Application(Decoder(_SMALL_DECODER).to(dtype), calls)


class _Int8Linear(nn.Module):
    """Only the weights are quantised."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.scale = nn.Buffer(weight.abs().amax(1) / 127)
        self.weight = nn.Buffer((weight / self.scale[:, None]).round().to(torch.int8))

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.to(x.dtype)) * self.scale


def _decode_int8() -> Application:
    application = _decode(torch.float32)
    for name, layer in list(application.module.named_modules()):
        if isinstance(layer, nn.Linear):
            application.module.set_submodule(name, _Int8Linear(layer.weight.detach()))
    return application


class _WindowAttention(nn.Module):
    def __init__(self, positions: int) -> None:
        super().__init__()
        self.window = create_block_mask(
            lambda _b, _h, i, j: (i >= j) & (i - j < 64), 1, 1, positions, positions, "cpu"
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "_WindowAttention":
        """`to` calls this."""
        self.window = self.window.to(fn(torch.empty(0)).device)
        return self

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        result: Tensor = flex_attention(
            query, key, value, lambda score, _b, _h, i, j: score + 0.01 * (j - i), self.window
        )
        return result


def _window_attention() -> Application:
    operands = tuple(torch.randn(1, 4, 1024, 64) for _ in range(3))
    return Application(_WindowAttention(1024), [operands])


def _with_gradients(name: str) -> Application:
    module, calls = DIFFERENTIATED[name]()
    return Application(module, calls, script=scripted_copy, needs_gradients=True)


APPLICATIONS: dict[str, Callable[[], Application]] = {
    "policy": _policy,
    "dynamic_batches": _dynamic_batches,
    **{name: partial(_recurrence, name) for name in recurrences.SCRIPTED},
    "solver_loop": _solver_loop,
    "padded_encoder": partial(_served, served_models.padded_encoder),
    "recommender": partial(_served, served_models.recommender),
    "optimised_cnn": _optimised_cnn,
    "decode_float32": partial(_decode, torch.float32),
    "decode_bfloat16": partial(_decode, torch.bfloat16),
    "decode_int8": _decode_int8,
    "window_attention": _window_attention,
    **{name: partial(_with_gradients, name) for name in DIFFERENTIATED},
}


def run(names: Sequence[str], device: str) -> None:
    report.print_heading("application", ENGINES, with_kernels=False)
    ratios = {}
    torch.backends.cudnn.allow_tf32 = False  # Or the engines' results could not be compared.
    for name in names:
        torch.manual_seed(0)
        torch.compiler.reset()
        seconds = _race(APPLICATIONS[name]().to(device))
        ours = seconds["fusewire"]
        ratios[name] = min(value for peer, value in seconds.items() if peer != "fusewire") / ours
        row = {engine: seconds.get(engine, float("nan")) for engine in ENGINES}
        report.print_times(name, row, f"{ratios[name]:.2f}x")
    report.print_speed_ups("the better peer on each", ratios)


def _race(application: Application) -> dict[str, float]:
    contestants = {
        engine: _contestant(application, engine)
        for engine in ENGINES
        if application.script or engine != "stock"
    }
    expected = outputs(contestants["eager"], ())
    for engine, contestant in contestants.items():
        time_calls(contestant, (), COLD_CALLS)
        check_result(engine, outputs(contestant, ()), expected)
    return race(contestants, ())


def _contestant(application: Application, engine: str) -> Contestant:
    module = copy.deepcopy(application.module).eval()
    function: Callable[..., Tensor] = module
    if engine != "eager" and application.script:
        function = application.script(module)
    elif engine != "eager":
        function = torch.compile(module, backend="fusewire")

    def make_calls() -> Tensor:
        for arguments in application.calls:
            result = function(*arguments)
        return result

    timed = torch.enable_grad()(make_calls) if application.needs_gradients else make_calls
    return Contestant(timed, partial(fusewire.enabled, engine == "fusewire"))
