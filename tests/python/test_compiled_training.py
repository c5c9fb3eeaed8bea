"""Training through `torch.compile`."""

import copy
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness import recording, run_in_two_processes, sample

pytestmark = pytest.mark.backends("native", "cuda")


@pytest.fixture(autouse=True)
def _fresh_dynamo_and_exact_products():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


class Images(nn.Module):
    """It has operators that care for their operands' strides: a view, dropout and `as_strided`."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.residual = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.SiLU(), nn.Dropout(0.2))
        self.head = nn.Linear(8 * 5 * 5, 4)

    def forward(self, x):
        x = self.stem(x)
        features = x + self.residual(x)
        return self.head(features.view(len(x), -1)) + x.as_strided([4], [3]), features


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 16, padding_idx=0)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, 0.1, "gelu", batch_first=True)

    def forward(self, ids):
        logits = self.layer(self.embed(ids)) @ self.embed.weight.t()
        return F.cross_entropy(logits.flatten(0, 1), ids.flatten()), logits


def images(batch, device):
    return sample(batch, 3, 12, 12).to(device).requires_grad_()


def tokens(batch, device):
    return (sample(batch, 7, dtype=torch.int64) % 11).to(device)


def step(forward, module, x, seed):
    """Everything that a user could look at after one."""
    torch.manual_seed(seed)
    outputs = forward(x)
    sum(output.square().mean() for output in outputs).backward()
    gradients = [tensor.grad for tensor in (x, *module.parameters()) if tensor.requires_grad]
    module.zero_grad()
    return outputs, gradients, list(module.buffers())


@pytest.mark.parametrize(("make", "make_input"), [(Images, images), (Tokens, tokens)])
def test_outputs_gradients_and_statistics_are_eagers(make, make_input, backend):
    eager = make().to(backend.device)
    module = copy.deepcopy(eager)
    fused = torch.compile(module, backend="fusewire")
    for seed, batch in enumerate([4, 4, 6, 3]):  # The third makes the batch size dynamic.
        expected = step(eager, eager, make_input(batch, backend.device), seed)
        with recording() as activity:
            actual = step(fused, module, make_input(batch, backend.device), seed)
        torch.testing.assert_close(actual, expected, check_stride=True)
        assert activity.fused_calls >= 2
        assert activity.fallback_calls == 0


def test_autocast(backend):
    layers = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 4))
    module, x = layers.to(backend.device), sample(5, 16).to(backend.device)

    def run(forward):
        with torch.autocast(backend.device, dtype=torch.bfloat16):
            y = forward(x)
        return y, torch.autograd.grad(y.float().square().sum(), list(module.parameters()))

    (expected, expected_gradients), exact = run(module), module(x)
    with recording() as activity:
        actual, gradients = run(torch.compile(module, backend="fusewire"))
    assert activity.fused_calls == 2
    assert actual.dtype == expected.dtype == torch.bfloat16
    exact_gradients = torch.autograd.grad(exact.square().sum(), list(module.parameters()))
    for ours, theirs, truth in zip(
        (actual, *gradients),
        (expected, *expected_gradients),
        (exact, *exact_gradients),
        strict=True,
    ):
        one_ulp = torch.finfo(torch.bfloat16).eps * truth.abs().max()
        assert (ours - truth).abs().max() <= 2 * (theirs - truth).abs().max() + one_ulp


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}),
        (torch.optim.AdamW, {"foreach": True}),
        (torch.optim.Adam, {"foreach": False}),
    ],
)
def test_a_compiled_optimiser_step(kind, options, backend):
    def parameters():
        shapes = [(5, 7), (7,), (3, 4, 2), (7,)]
        return [nn.Parameter(sample(*s, seed=i).to(backend.device)) for i, s in enumerate(shapes)]

    theirs, ours = parameters(), parameters()
    eager, optimiser = kind(theirs, lr=0.1, **options), kind(ours, lr=0.1, **options)
    fused = torch.compile(optimiser.step, backend="fusewire")
    for seed in range(4):
        for parameter in (*theirs, *ours):
            parameter.grad = sample(*parameter.shape, seed=seed).to(backend.device)
        eager.step()
        with recording() as activity:
            fused()
        torch.testing.assert_close(ours, theirs)
    assert (activity.fused_calls, activity.fallback_calls) == (1, 0)
    assert 1 <= activity.kernel_launches <= len(ours) + 2  # The others count the steps.


def test_a_backward_pass_frees_activations_as_it_goes():
    saved, alive = [], []

    @torch.library.custom_op("training_test::count_alive", mutates_args=())
    def count_alive(gradient: torch.Tensor) -> torch.Tensor:
        alive.append(sum(storage() is not None for storage in saved))
        return gradient.clone()

    count_alive.register_fake(torch.empty_like)

    class Probe(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: count_alive(gradient))

    def remember(tensor):
        if tensor.numel() == 4096 * 64:
            saved.append(weakref.ref(tensor.untyped_storage()))
        return tensor.detach()

    layers = nn.Sequential(*(m for _ in range(8) for m in (nn.Linear(64, 64), nn.Tanh())))
    fused = torch.compile(lambda x: layers(Probe.apply(x)).sum(), backend="fusewire")
    with torch.autograd.graph.saved_tensors_hooks(remember, lambda tensor: tensor):
        loss = fused(sample(4096, 64).requires_grad_())
    loss.backward()
    assert len(saved) >= 8
    assert alive[0] <= 2


def test_the_positions_of_maxima_are_saved_in_32_bits(backend):
    def pooled(x):
        return F.max_pool2d(x * 2, 3, 2).sin().sum()

    x = images(2, backend.device)
    loss = torch.compile(pooled, backend="fusewire")(x)
    dtypes = [tensor.dtype for tensor in loss.grad_fn.saved_tensors]
    torch.testing.assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(pooled(x), x))
    assert torch.int32 in dtypes
    assert torch.int64 not in dtypes


TWO_PROCESSES = """
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = [nn.Linear(8, 600), nn.GELU(), nn.LayerNorm(600), nn.Linear(600, 600), nn.Tanh()]
        self.layers = nn.Sequential(*layers, nn.Linear(600, 2))

    def forward(self, x):  # Dynamo starts at no code of PyTorch's own.
        return self.layers(x)

alone, shared = Model(), Model()
# Small buckets make Dynamo split the graph, so that communication overlaps the backward pass.
parallel = nn.parallel.DistributedDataParallel(shared, bucket_cap_mb=1)
fused = torch.compile(parallel, backend="fusewire")
for step in range(3):
    batch = torch.randn(2, 5, 8, generator=torch.Generator().manual_seed(step))
    for module, forward, x in ((alone, alone, batch), (shared, fused, batch[rank])):
        module.zero_grad()
        forward(x).square().mean().backward()
    for ours, theirs in zip(shared.parameters(), alone.parameters()):
        torch.testing.assert_close(ours.grad, theirs.grad)
stats = sys.modules["fusewire"].stats()
assert stats["fused_calls"] >= 6 and stats["fallback_calls"] == 0, stats
"""


def test_distributed_data_parallel_matches_one_process():
    run_in_two_processes(TWO_PROCESSES)
