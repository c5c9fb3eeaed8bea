"""The weights that a loaded model owns, and those that it writes."""

import copy

import pytest
import torch
from exporting import Function, check, compare, load, on_device, save
from torch import nn

import fusewire
from harness import recording, sample

pytestmark = pytest.mark.backends("native", "cuda")
both_forms = pytest.mark.parametrize("decomposed", [False, True], ids=["whole", "decomposed"])


def with_statistics(module, x):
    for _ in range(3):
        module(x * 3 + 1)
    return module.eval()


@pytest.mark.backends("native")
@both_forms
def test_weights_are_packed_once_and_batch_norms_fold(backend, decomposed):
    x = sample(16, 16, 4, 4)
    layers = [nn.Conv2d(16, 32, 1), nn.BatchNorm2d(32), nn.ReLU(inplace=True), nn.Flatten()]
    module = with_statistics(nn.Sequential(*layers, nn.Linear(512, 256), nn.Dropout()), x)
    model = load(save(module, (x,), decomposed=decomposed))
    assert compare(model, module, x).weights_packed == 2
    assert compare(model, module, x).weights_packed == 0
    assert "batch_norm" not in fusewire.explain(model, x).details().partition("Group")[0]
    assert model.state() == {}


class Unfoldable(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv1d(4, 4, 1) for _ in range(3))
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x):
        read_twice, shared, unbatched = self.convolutions
        y = read_twice(x)
        return self.norm(y) + y, self.norm(shared(x)) * shared(x), self.norm(unbatched(x[0]))


def test_batch_norms_that_must_not_fold(backend):
    check(with_statistics(Unfoldable(), sample(2, 4, 4)), sample(2, 4, 4))


class Siblings(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(8, width, width != 7) for width in (4, 12, 7, 5))

    def forward(self, x):
        x = x * 2
        early = [layer(x) for layer in self.layers[:3]]
        early[0].add_(1)
        x.neg_()
        return *early, self.layers[3](x)


@pytest.mark.backends("simulated_gpu", "cuda")
def test_linear_layers_that_share_an_input_are_joined(backend):
    module, x = Siblings(), sample(2, 3, 8)
    model = load(save(module, (x,)))
    compare(model, module, x)
    assert "slice_copy" in fusewire.explain(model, on_device(x)).details()


def test_the_model_has_its_own_copy_of_the_weights(backend):
    module, x = nn.Linear(8, 8), sample(4, 8)
    original = copy.deepcopy(module)
    model = fusewire.load(torch.export.export(module, (x,)), backend.device)
    module.weight.data.zero_()
    compare(model, original, x)


class Constants(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(sample(6, 4))
        self.tied = self.table
        self.part = nn.Buffer(self.table.data[1::2].t(), persistent=False)
        self.nothing = nn.Buffer(torch.empty(0, 4))
        self.flags = torch.tensor([True, False, True, True])

    def forward(self, x):
        scale = torch.special.bessel_j0(self.tied.t()[:, 1:]).sum(1) + self.part.sum(1)
        fresh = torch.tensor([1.0, 2.0, 3.0, 4.0])
        # PyTorch 2.11 decomposes such a dropout into a copy.
        alias = (
            nn.functional.dropout(fresh, training=False) if torch.__version__ >= "2.14" else fresh
        )
        alias[1:].add_(x[0, 1:])
        y = torch.cat([x, self.nothing, self.table]) * scale * self.flags
        return y, fresh * 2, torch.ones(3) * 2


@both_forms
def test_constants_fold_unless_they_are_written_or_returned(backend, decomposed):
    module, x = Constants(), sample(2, 4)
    with recording() as activity:
        model = load(save(module, (x,), decomposed=decomposed))
    assert "aten::special_bessel_j0" not in activity.refusals
    for result in model(on_device(x)):
        result.zero_()
    compare(model, module, x)


def test_a_write_through_an_einsum_that_is_a_view_reaches_its_base():
    def function(x):
        fresh = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
        torch.einsum("ij->ji", fresh).add_(x)
        return fresh * 2

    model, x = load(save(function, (sample(2, 2),))), sample(2, 2)
    for _ in range(2):
        torch.testing.assert_close(model(x), function(x))


def test_random_numbers_are_drawn_on_each_call():
    def function(x):
        return x + torch.rand(5) * 2

    model = load(save(function, (sample(5),)))
    for seed in range(2):
        torch.manual_seed(seed)
        expected = function(sample(5))
        torch.manual_seed(seed)
        torch.testing.assert_close(model(sample(5)), expected)


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.keys = nn.Buffer(torch.zeros(6, 4))
        self.last = nn.Buffer(torch.zeros(1, 4))
        self.before_last = nn.Buffer(torch.ones(1, 4))
        self.gain = nn.Buffer(torch.ones(4))
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x, position):
        self.keys.index_copy_(0, position, x * self.gain)
        self.before_last.copy_(self.last)
        self.last.copy_(x)
        x[:, :2].mul_(2)
        return self.norm(self.keys).sum(0) + self.keys.sum(0) + self.before_last.exp()


@both_forms
def test_written_buffers_and_inputs(backend, decomposed):
    module = Cache()
    calls = [(sample(1, 4, seed=step), torch.tensor([step])) for step in range(4)]
    model = check(module, *calls[0], others=calls[1:3], decomposed=decomposed)
    written = {name: each for name, each in module.named_buffers() if name != "gain"}
    torch.testing.assert_close(model.state(), written, check_device=False)

    twin, twin_module = copy.deepcopy(model), copy.deepcopy(module)
    model.state()["keys"].zero_()
    module.keys.zero_()
    compare(model, module, *calls[3])
    compare(twin, twin_module, *calls[3])


class SharedMemory(nn.Module):
    def __init__(self):
        super().__init__()
        self.whole = nn.Buffer(torch.zeros(4))
        self.half_of_it = nn.Buffer(self.whole[2:])
        self.returned = nn.Buffer(torch.ones(2))

    def forward(self, x):
        self.whole.add_(x)
        return self.half_of_it.exp() * self.returned.sin(), self.returned[:1]


def test_writes_through_aliases_are_seen(backend):
    module, x = SharedMemory(), sample(4)
    model = copy.deepcopy(load(save(module, (x,))))
    module(x)[1].add_(1)
    model(on_device(x))[1].add_(1)
    torch.testing.assert_close(model(on_device(x)), module(x), check_device=False)


@both_forms
def test_attention_and_recurrent_layers(backend, decomposed):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    shapes = ({0: torch.export.Dim("batch"), 1: torch.export.Dim("length")},)
    others = [(sample(3, 9, 16),)]
    check(layer, sample(2, 5, 16), decomposed=decomposed, dynamic_shapes=shapes, others=others)
    recurrent = nn.GRU(4, 4)
    module = Function(lambda x: recurrent(x)[0].sin() + 1)
    check(module, sample(2, 1, 4), decomposed=decomposed)
