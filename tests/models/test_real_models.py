"""Small copies of models that other projects wrote."""

import copy

import pytest
import torch

from harness import recording, sample

pytestmark = [
    pytest.mark.backends("native", "cuda"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
]


def assert_fuses_and_matches(compiled, eager, *calls):
    """Rounding errors add up over the layers, so both sides are judged against float64."""
    precise = copy.deepcopy(eager).double()
    compiled(*calls[0])
    for arguments in calls:
        with recording() as activity:
            actual = compiled(*arguments)
        assert activity.fused_calls > 0

        expected = eager(*arguments)
        truth = precise(*(x.double() if x.is_floating_point() else x for x in arguments))
        few_ulp = 4 * torch.finfo(torch.float32).eps * truth.abs().max()
        assert (actual - truth).abs().max() <= 2 * (expected - truth).abs().max() + few_ulp
        assert (actual.dtype, actual.stride()) == (expected.dtype, expected.stride())


@pytest.fixture(autouse=True)
def _exact_inference():
    torch.manual_seed(0)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "shufflenet_v2_x0_5"])
def test_scripted_vision_model(name, backend):
    model = pytest.importorskip("torchvision").models.get_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    model(sample(8, 3, 64, 64))  # Untrained running statistics would let the activations vanish.
    model = model.eval().to(backend.device)

    image = sample(2, 3, 64, 64, seed=1).to(backend.device)
    assert_fuses_and_matches(torch.jit.script(model), model, (image,))


class HiddenStates(torch.nn.Module):
    """transformers' models trace only behind a wrapper that returns tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(input_ids=tokens, use_cache=False, return_dict=True)[0]


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_traced_language_model(kind, backend):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(kind, vocab_size=100, num_hidden_layers=2, **sizes)
    model = HiddenStates(transformers.AutoModel.from_config(config)).eval().to(backend.device)
    calls = [(torch.randint(100, (batch, 9), device=backend.device),) for batch in (2, 3)]

    traced = torch.jit.trace(model, calls[0], check_trace=False)
    assert_fuses_and_matches(traced, model, *calls)
