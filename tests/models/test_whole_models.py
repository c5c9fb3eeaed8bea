"""A whole model, frozen or not, is one group that runs from one plan."""

import pytest
import torch
from torch import nn

from harness import recording, sample

pytestmark = [
    pytest.mark.backends("native"),
    pytest.mark.usefixtures("backend"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
]


def vision():
    return pytest.importorskip("torchvision").models


def image():
    return (sample(1, 3, 32, 32),)


def resnet():
    return vision().ResNet(vision().resnet.BasicBlock, [1, 1, 1, 1], num_classes=4), image()


def densenet():
    return vision().DenseNet(8, (3,), 16, num_classes=4), image()


def vit():
    model = vision().VisionTransformer(32, 8, 1, 4, 32, 48, num_classes=4)
    nn.init.normal_(model.heads.head.weight, std=0.1)  # It starts as zeros.
    return model, image()


def swin():
    return vision().SwinTransformer([4, 4], 16, [2], [2], [4, 4], num_classes=4), image()


def decoder_layer():
    return nn.TransformerDecoderLayer(16, 2, 24), (sample(5, 2, 16), sample(7, 2, 16))


def encoder_layer():
    return nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), (sample(2, 5, 16),)


class Translator(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(input_ids=tokens, decoder_input_ids=tokens, use_cache=False)[0]


def t5():
    transformers = pytest.importorskip("transformers")
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    model = transformers.T5Model(transformers.T5Config(vocab_size=20, **sizes))
    return Translator(model), (torch.randint(20, (1, 6)),)


def scripted(model, _arguments):
    return torch.jit.script(model)


def frozen(model, _arguments):
    return torch.jit.freeze(torch.jit.script(model))


def traced(model, arguments):
    return torch.jit.trace(model, arguments, check_trace=False)


@pytest.mark.parametrize(
    ("make", "capture"),
    [
        (resnet, scripted),
        (densenet, scripted),
        (vit, frozen),
        (swin, scripted),
        (decoder_layer, scripted),
        (encoder_layer, scripted),
        (t5, traced),
    ],
)
@torch.no_grad()
def test_one_group_and_one_plan(make, capture):
    torch.manual_seed(0)
    model, arguments = make()
    compiled = capture(model.eval(), arguments)
    compiled(*arguments)

    with recording() as activity:
        actual = compiled(*arguments)

    nodes = torch.jit.last_executed_optimized_graph().nodes()
    assert [node.kind().split("::")[0] for node in nodes] == ["fusewire"]
    assert (activity.plans, activity.fused_calls, activity.refusals) == (1, 1, {})
    torch.testing.assert_close(actual, model(*arguments))
