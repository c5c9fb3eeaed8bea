"""The operators behind the fast paths of `nn.MultiheadAttention` and its encoder layer."""

import pytest
import torch

from harness import Steps, backends, check, recording, sample

pytestmark = [pytest.mark.backends("native", "cuda"), pytest.mark.usefixtures("backend")]

WIDTH, HEADS, INNER = 12, 3, 20
ATTENTION = "torch._native_multi_head_attention({}, d[0], d[1], d[2], d[3], {})"


def weights(*shapes):
    return [sample(*shape, seed=seed) / 4 for seed, shape in enumerate(shapes)]


def projections():
    return weights((3 * WIDTH, WIDTH), (3 * WIDTH,), (WIDTH, WIDTH), (WIDTH,))


def sequences(batch, positions):
    return [sample(batch, positions, WIDTH, seed=seed) for seed in range(3)]


@pytest.mark.parametrize("averages", [True, False])
@pytest.mark.parametrize("operands", ["a, a, a", "a, b, c"])
def test_attention(operands, averages):
    source = ATTENTION.format(f"{operands}, {WIDTH}, {HEADS}", f"None, True, {averages}")
    check(
        source,
        (*sequences(2, 5), projections()),
        (*sequences(1, 7), projections()),
        steps=Steps.EITHER,
    )


@pytest.mark.parametrize(
    ("mask", "mask_type"),
    [
        ("b[0, :, :5] > 0", 0),
        ("b[:, :, 0].relu()", 1),
        ("c[:, None, :, :5].expand(-1, 3, -1, -1) > -1", 2),
    ],
)
def test_masks(mask, mask_type):
    """A query that may see no key gets NaN."""
    source = ATTENTION.format(f"a, a, a, {WIDTH}, {HEADS}", f"{mask}, True, True, {mask_type}")
    check(source, (*sequences(2, 5), projections()), steps=Steps.EITHER)


def test_attention_leaves_errors_to_aten():
    arguments = (*sequences(2, 5), projections())
    check(ATTENTION.format(f"a, a, a, {WIDTH}, {HEADS}", "b[0] > 0, True, True, 1"), arguments)
    for operands in (f"a, a, a, {WIDTH}, 5", f"a, a, a, 6, {HEADS}", f"a, b[:1], c, {WIDTH}, 3"):
        check(ATTENTION.format(operands, "None"), arguments)


@pytest.mark.parametrize(("use_gelu", "norm_first"), [(False, False), (True, True)])
def test_encoder_layer(use_gelu, norm_first):
    items = ", ".join(f"c[{index}]" for index in range(8))
    source = f"""torch._transformer_encoder_layer_fwd(
        a, {WIDTH}, {HEADS}, b[0], b[1], b[2], b[3], {use_gelu}, {norm_first}, 1e-5, {items})"""
    rest = weights(*[(WIDTH,)] * 4, (INNER, WIDTH), (INNER,), (WIDTH, INNER), (WIDTH,))
    inputs = [sample(2, 5, WIDTH), sample(4, 3, WIDTH).transpose(0, 1)]
    check(source, *((x, projections(), rest) for x in inputs), steps=Steps.CONTRACTION)


class PaddedEncoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layer = torch.nn.TransformerEncoderLayer(WIDTH, 2, INNER, batch_first=True)
        self.encoder = torch.nn.TransformerEncoder(layer, 2)

    def forward(self, x, padding):
        return self.encoder(x, src_key_padding_mask=padding)


def padded_batch(*lengths):
    padding = torch.arange(6) >= torch.tensor(lengths)[:, None]
    x = sample(len(lengths), 6, WIDTH).masked_fill(padding[..., None], torch.nan)
    return x.to(backends.current().device), padding.to(backends.current().device)


@pytest.mark.front_ends("torchscript")
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@torch.no_grad()
def test_a_padded_encoder_is_one_plan(backend):
    module = PaddedEncoder().eval().to(backend.device)
    fused = torch.jit.script(module)
    fused(*padded_batch(6, 4, 0))
    for lengths in ((6, 4, 0), (1, 5, 3)):
        with recording() as activity:
            result = fused(*padded_batch(*lengths))
        torch.testing.assert_close(result, module(*padded_batch(*lengths)))
        assert (activity.fused_calls, activity.refusals) == (1, {})
    with pytest.raises(RuntimeError, match="at least one constituent"):
        fused(*padded_batch(0, 0, 0))
    with_gaps = [
        x.to(backend.device) for x in (sample(3, 6, WIDTH), sample(3, 6, dtype=torch.bool))
    ]
    for _ in range(2):
        torch.testing.assert_close(fused(*with_gaps), module(*with_gaps), equal_nan=True)


@pytest.mark.front_ends("torchscript")
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_nested_tensor_leaves_a_plan():
    source = "torch._nested_tensor_from_mask(a * 2, ~b).to_padded_tensor(7.0)"
    check(source, padded_batch(2, 4), unfused=["aten::to_padded_tensor"])


@pytest.mark.front_ends("torchscript")
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.backends("native")
def test_aten_takes_a_batch_that_is_mostly_padding():
    source = "torch._nested_tensor_from_mask(a * 2, ~b).to_padded_tensor(7.0, a.size())"
    x = sample(2, 6, 2048)
    full, sparse = ((x, padded_batch(length, 4)[1]) for length in (6, 1))
    operators = ["aten::_nested_tensor_from_mask", "aten::to_padded_tensor"]
    report = check(source, full, *[sparse] * 4, unfused=operators)
    assert [bool(call.refusals) for call in report.calls] == [False] * 4 + [True]


def test_absent_weights_are_none():
    source = ATTENTION.format(f"a, a, a, {WIDTH}, {HEADS}", "None, False")
    check(
        f"y, w = {source}\nreturn y * 2, [w]",
        (*sequences(1, 2), projections()),
        steps=Steps.CONTRACTION,
    )


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("use_gelu", [False, True])
@pytest.mark.parametrize("lengths", [None, (20, 13)])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_encoder_on_a_gpu(dtype, use_gelu, lengths):
    layer = torch.nn.TransformerEncoderLayer(
        32, 2, 64, activation="gelu" if use_gelu else "relu", batch_first=True
    )
    encoder = torch.nn.TransformerEncoder(layer, 1).eval().to("cuda", dtype)
    x = sample(2, 20, 32).to("cuda", dtype) * 3
    padding = lengths and (torch.arange(20) >= torch.tensor(lengths)[:, None]).cuda()
    fused = torch.jit.freeze(torch.jit.script(encoder))
    with torch.no_grad(), recording() as activity:
        results = [fused(x, None, padding) for _ in range(3)]
        expected = encoder(x, None, padding)
    allowed = 16 * torch.finfo(dtype).eps * expected.abs().max().item()
    torch.testing.assert_close(results[-1], expected, atol=allowed, rtol=0, check_stride=True)
    assert activity.kernel_launches > 0
    assert not activity.refusals
