"""Quantised layers are steps of one plan, and the operators between them give eager's bits."""

import io

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized

from harness import fresh, recording, sample, scripted_copy

pytestmark = [
    pytest.mark.backends("native"),
    pytest.mark.front_ends("torchscript"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
    pytest.mark.usefixtures("backend"),
    pytest.mark.filterwarnings("ignore:.*(quantiz|reduce_range|qconfig).*"),
]
ENGINES = sorted({"x86", "qnnpack"} & set(torch.backends.quantized.supported_engines))


@pytest.fixture(params=ENGINES)
def engine(request):
    before, torch.backends.quantized.engine = torch.backends.quantized.engine, request.param
    yield request.param
    torch.backends.quantized.engine = before


def contents(value):
    if isinstance(value, tuple | list):
        return list(map(contents, value))
    if not value.is_quantized:
        return value.dtype, value.stride(), value.tolist()
    return (
        value.dtype,
        value.q_scale(),
        value.q_zero_point(),
        value.stride(),
        value.int_repr().tolist(),
    )


def check_bits(compiled, reference, *calls, plans=1):
    """Returns the activity of the first call that has a plan."""
    activities = []
    for call in (calls[0], *calls):
        expected = reference(*(each.clone(memory_format=torch.preserve_format) for each in call))
        with recording() as activity, torch.no_grad():
            actual = compiled(*(each.clone(memory_format=torch.preserve_format) for each in call))
        assert contents(actual) == contents(expected)
        assert (activity.fallback_calls, activity.refusals) == (0, {})
        activities.append(activity)
    assert activities[1].plans == plans
    return activities[1]


def levels(sizes, scale, zero_point, dtype=torch.uint8, seed=0):
    bounds, generator = torch.iinfo(dtype), torch.Generator().manual_seed(seed)
    integers = torch.randint(bounds.min, bounds.max + 1, sizes, dtype=dtype, generator=generator)
    return torch._make_per_tensor_quantized_tensor(integers, scale, zero_point)


class Block(nn.Module):
    """An inverted residual with a gate, as MobileNetV3 has them."""

    def __init__(self, bound):
        super().__init__()
        self.widen = nn.Sequential(nn.Conv2d(8, 16, 1), nn.Hardswish())
        self.depthwise = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16), bound)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
        self.narrow = nn.Conv2d(16, 8, 1)
        self.product, self.sum = quantized.FloatFunctional(), quantized.FloatFunctional()

    def forward(self, x):
        wide = self.depthwise(self.widen(x))
        return self.sum.add(x, self.narrow(self.product.mul(self.gate(wide), wide)))


def quantised_network(engine):
    torch.manual_seed(0)
    stem = [nn.Conv2d(3, 8, 3, stride=2, padding=2, dilation=2), nn.ReLU(True), nn.MaxPool2d(2)]
    block = Block(nn.ReLU(True) if engine == "qnnpack" else nn.ReLU6(True))
    head = [nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 5)]
    network = nn.Sequential(
        quantization.QuantStub(), *stem, block, *head, quantization.DeQuantStub()
    )
    network.qconfig = quantization.QConfig(
        quantization.MinMaxObserver.with_args(reduce_range=engine == "x86"),
        quantization.default_weight_observer,
    )
    quantization.prepare(network.eval(), inplace=True)(sample(4, 3, 32, 32))
    return quantization.convert(network)


@pytest.mark.parametrize("form", ["scripted", "traced", "frozen"])
def test_a_network_is_one_plan(engine, form):
    network, x = quantised_network(engine), sample(2, 3, 32, 32)
    made = (
        torch.jit.trace(network, x, check_trace=False)
        if form == "traced"
        else torch.jit.script(network)
    )
    made = torch.jit.load(io.BytesIO(made.save_to_buffer()))  # So that it shares no graph.
    activity = check_bits(
        torch.jit.freeze(made) if form == "frozen" else made,
        network,
        (x,),
        (sample(1, 3, 40, 36),),
        (sample(3, 3, 33, 47),),
    )
    # Five convolutions, four poolings and a product. Eager's rounding may leave the sum too.
    assert activity.library_calls in ((14,) if engine == "qnnpack" else (10, 11))


def pointwise(a, b):
    gate = torch.ops.aten.hardsigmoid(b)
    gated = torch.ops.quantized.hardswish(
        torch.ops.quantized.mul(gate, a, 0.015625, 60), 0.03125, 20
    )
    bounded = nn.functional.hardtanh(gated, -0.3, 1.1)
    summed = torch.ops.quantized.add_relu(bounded, torch.ops.quantized.relu6(a), 0.0625, 5)
    return summed, torch.ops.quantized.mul_relu(a, b, 0.125, 9).relu().transpose(0, 1)


@pytest.mark.backends("native", "avx2")
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
def test_pointwise_operators_share_kernels(dtype):
    if dtype == torch.int8 and torch.__version__ < "2.14":
        pytest.skip("eager cannot broadcast such a product")
    a = levels((2, 37, 9, 11), 0.03125, 3, dtype).contiguous(memory_format=torch.channels_last)
    activity = check_bits(
        fresh(pointwise), pointwise, (a, levels((2, 37, 1, 1), 0.046875, 7, dtype, 1))
    )
    assert (activity.kernel_launches <= 2, activity.library_calls) == (True, 0)


def rescaled(a, b, scale: float):
    summed = torch.ops.quantized.add(a, b, scale, 100)
    shifted = torch.ops.quantized.add_scalar(summed, 3.0)
    return torch.ops.quantized.mul_scalar(shifted, -0.25), summed.tanh().sigmoid()


def test_a_sum_is_eagers_where_its_vectors_round_otherwise(engine):
    a, b = levels((61, 333), 0.1, 77), levels((61, 333), 0.3, 131, seed=1)
    compiled = fresh(rescaled)
    for scale in (0.2, 0.2, 0.4, 0.1234):  # The first two give many ties.
        assert contents(compiled(a, b, scale)) == contents(rescaled(a, b, scale))


def bounded(a):
    return torch.ops.quantized.relu6(a.relu(), True).relu()


def test_a_clamp_of_channels_last_images_is_the_engines(engine):
    compiled = fresh(bounded)
    a = levels((2, 5, 4, 3), 0.05, 40).contiguous(memory_format=torch.channels_last)
    for _ in range(2):
        assert contents(compiled(a)) == contents(bounded(a))


def joined(a, b):
    a.relu_()
    both = torch.ops.quantized.cat([a, torch.ops.quantized.relu6(b, True)], 1, 0.05, 10)
    return both, both.flatten(1)[1:], a, b


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_joins_views_and_writes(memory_format):
    parts = levels((2, 70, 3, 4), 0.04, 30), levels((2, 5, 3, 4), 0.07, 90, seed=1)
    call = [part.contiguous(memory_format=memory_format) for part in parts]
    is_step = memory_format == torch.channels_last  # The writes then end the first plan.
    assert check_bits(fresh(joined), joined, call, plans=1 + is_step).library_calls == is_step


class Mixed(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        weights = sample(20, 8)
        table = torch.quantize_per_channel(
            weights, torch.full((20,), 0.1), torch.full((20,), 7.0), 0, dtype
        )
        self.bags = quantized.EmbeddingBag(20, 8, _weight=table, dtype=dtype)
        self.rows = quantized.Embedding(20, 8, _weight=table, dtype=dtype)
        self.line, self.volume = quantized.Conv1d(2, 3, 3, stride=2), quantized.Conv3d(1, 2, 2)
        self.linear = quantized.dynamic.Linear(8, 6)
        self.linear.set_weight_bias(
            torch.quantize_per_tensor(weights[:6], 0.02, 0, torch.qint8), None
        )

    def forward(self, indices, offsets):
        features = self.bags(indices, offsets).relu() * 2
        rows = torch.quantize_per_tensor(self.rows(indices) * 2, 0.05, 60, torch.quint8)
        convolved = self.line(rows.view(-1, 2, 4)), self.volume(rows.view(1, 1, -1, 2, 4))
        return self.linear(features) + 1, convolved


@pytest.mark.parametrize("dtype", [torch.quint8, torch.quint4x2])
def test_tables_and_dynamic_layers(dtype):
    module = Mixed(dtype)
    calls = [(torch.arange(count) * 2, torch.tensor([0, 2, 5][: count // 3])) for count in (9, 7)]
    compiled = scripted_copy(module)
    assert check_bits(compiled, module, *calls).library_calls == 5
    with pytest.raises(RuntimeError, match=r"[Ii]ndex"):
        compiled(calls[0][0] * 5, calls[0][1])


def test_weights_of_another_shape_give_way_to_aten():
    def layers(features):
        return nn.Sequential(quantized.Linear(4, features), nn.ReLU(), quantized.DeQuantize())

    compiled, wider, x = torch.jit.script(layers(3)), layers(9), levels((2, 4), 0.1, 3)
    for _ in range(3):
        compiled(x)
    packed = wider[0]._packed_params._packed_params
    getattr(compiled, "0")._packed_params._packed_params = packed
    for fallback_calls in (1, 0):
        with recording() as activity:
            assert contents(compiled(x)) == contents(wider(x))
        assert activity.fallback_calls == fallback_calls


class RewritesRows(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(64, 64)))

    def forward(self, x, count: int):
        out, i = torch.zeros_like(x), 0
        while i < count:
            out[i], i = x[i].sin().round(), i + 1
        y = self.layer(out)
        total = y[0] * 0
        while i > 0:
            i -= 1
            out[i] = y[i].tanh()
            total = total + out[i]
        return total


def test_loops_write_rows_before_and_after_a_layer():
    module, x = RewritesRows(), sample(6, 64)
    scripted = torch.jit.script(module)
    with recording() as activity:
        for _ in range(4):
            torch.testing.assert_close(scripted(x, 5), module(x, 5))
    assert activity.kernel_launches > 0


class WritesWhatALayerRead(RewritesRows):
    def forward(self, x, count: int):
        hidden = x * 2
        y = self.layer(hidden)
        for i in range(count):
            hidden[i] = y[i] + 1
        return hidden, y


class ScattersAroundALayer(RewritesRows):
    def forward(self, x, count: int):
        changed = x.index_fill(0, torch.arange(count), 3.0)
        y = self.layer(x)
        x.copy_(changed)
        return x, y * 2


@pytest.mark.parametrize("kind", [WritesWhatALayerRead, ScattersAroundALayer])
def test_a_layer_reads_what_its_argument_held_at_the_call(kind):
    module = kind()
    scripted = torch.jit.script(module)
    with recording() as activity:
        for _ in range(4):
            torch.testing.assert_close(scripted(sample(6, 64), 5), module(sample(6, 64), 5))
    assert activity.kernel_launches > 0
