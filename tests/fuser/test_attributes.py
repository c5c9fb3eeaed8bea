"""Modules that are not frozen are one group too, which reads their attributes on every call."""

import copy

import pytest
import torch
from torch import Tensor, nn

from harness import recording, sample, scripted_copy

pytestmark = pytest.mark.backends("native", "cuda")


@pytest.fixture(autouse=True)
def _no_grad():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Twins:
    """A scripted module that has warmed up, and an eager one to which the same things happen."""

    def __init__(self, module, backend):
        self.eager = module.to(backend.device)
        self.scripted = scripted_copy(self.eager)
        self.x = sample(4, 6, 5).to(backend.device)
        self.call()
        self.first = self.call()

    def apply(self, change):
        for module in (self.eager, self.scripted):
            torch.manual_seed(1)
            change(module)

    def call(self, x=None):
        x = self.x if x is None else x
        torch.manual_seed(2)
        expected = self.eager(x)
        torch.manual_seed(2)
        with recording() as activity:
            actual = self.scripted(x)
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(self.scripted.state_dict(), self.eager.state_dict())
        return activity


def layers():
    return nn.Sequential(
        nn.BatchNorm1d(6),
        nn.ReLU(inplace=True),
        nn.Dropout(0.25),
        nn.Sequential(nn.PReLU(6), nn.BatchNorm1d(6, momentum=None)),
        nn.Hardswish(),
    ).eval()


def test_a_module_is_one_group_with_one_plan(backend):
    first = Twins(layers(), backend).first
    assert (first.groups, first.plans, first.fused_calls, first.refusals) == (1, 1, 1, {})


def load_new_state(module):
    state = module.state_dict()
    module.load_state_dict({name: value + 1 for name, value in state.items()})


def write_through_data(module):
    for parameter in module.parameters():
        parameter.data.uniform_()


def replace_data(module):
    for parameter in module.parameters():
        parameter.data = torch.rand_like(parameter)


def assign_parameter(module):
    norm = next(module.children())
    norm.weight = nn.Parameter(torch.rand_like(norm.weight))


@pytest.mark.parametrize(
    "change", [load_new_state, write_through_data, replace_data, assign_parameter]
)
def test_new_weights_take_effect_without_a_new_plan(change, backend):
    twins = Twins(layers(), backend)
    twins.apply(change)
    activity = twins.call()
    assert (activity.plans, activity.fused_calls) == (0, 1)


def test_a_new_dtype_takes_effect(backend):
    twins = Twins(layers(), backend)
    twins.apply(nn.Module.double)
    assert twins.call(twins.x.double()).fused_calls == 1


def test_training_comes_and_goes(backend):
    twins = Twins(layers(), backend)
    for training in (True, True, False, True, False):
        twins.apply(lambda module, training=training: module.train(training))
        activity = twins.call()
    assert (activity.plans, activity.kernel_launches) == (0, twins.first.kernel_launches)

    twins.apply(lambda module: next(module.children()).train())
    twins.call()


def test_instances_that_share_a_group_keep_their_own_attributes(backend):
    twins = Twins(layers(), backend)
    other, other_eager = copy.deepcopy(twins.scripted), copy.deepcopy(twins.eager)
    load_new_state(other), load_new_state(other_eager)
    with recording() as activity:
        torch.testing.assert_close(other(twins.x), other_eager(twins.x))
    assert (activity.plans, activity.fused_calls) == (0, 1)
    twins.call()


def test_parameters_fuse_in_inference_mode(backend):
    twins = Twins(layers(), backend)
    with torch.inference_mode():
        assert twins.call().kernel_launches == twins.first.kernel_launches


def test_a_call_that_needs_gradients_stays_in_one_piece(backend):
    twins = Twins(layers(), backend)
    with torch.enable_grad():
        activity = twins.call()
        twins.apply(lambda module: module(twins.x).sum().backward())
    assert (activity.plans, activity.fallback_calls) == (1, 0)
    gradients = [[p.grad for p in m.parameters()] for m in (twins.scripted, twins.eager)]
    torch.testing.assert_close(*gradients)
    assert twins.call().fused_calls == 1


def test_what_comes_before_the_first_gradient_still_fuses(backend):
    module = layers()
    module[0].requires_grad_(False)
    twins = Twins(module, backend)
    with torch.enable_grad():
        activity = twins.call()
        twins.apply(lambda module: module(twins.x).sum().backward())
    assert (activity.plans, activity.kernel_launches > 0) == (1, True)
    gradients = [[p.grad for p in m.parameters()] for m in (twins.scripted, twins.eager)]
    torch.testing.assert_close(*gradients)


class Stateful(nn.Module):
    bias: Tensor | None
    history: list[Tensor]

    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.ones(5))
        self.bias = None
        self.history = []
        self.calls = 0
        self.gain = 0.5

    def forward(self, x):
        before = self.state
        y = x * before * self.gain
        if self.training:
            self.state = y[0, 0] + 1
            self.calls += 1
        y = y + self.state - before + self.calls
        bias = self.bias
        if bias is not None:
            y = y + bias
        self.history.append(y)
        return y * len(self.history) + self.history[0]


def test_attributes_that_the_module_sets_itself(backend):
    twins = Twins(Stateful().eval(), backend)
    assert (twins.first.plans, twins.first.fused_calls, twins.first.refusals) == (1, 1, {})
    for training in (True, True, False):
        twins.apply(lambda module, training=training: module.train(training))
        twins.call()
    assert twins.scripted.calls == 2
    torch.testing.assert_close(list(twins.scripted.history), twins.eager.history)


@pytest.mark.parametrize("name", ["gain", "calls", "bias"])
def test_attributes_that_the_caller_sets(name, backend):
    twins = Twins(Stateful().eval(), backend)
    value = {"gain": 3.0, "calls": 7, "bias": twins.x}[name]
    twins.apply(lambda module: setattr(module, name, value))
    assert twins.call().plans == (name == "bias")


class Logging(nn.Module):
    log: list[Tensor]

    def __init__(self):
        super().__init__()
        self.log = []

    def forward(self, x, divisor):
        self.log.append(x + 1)
        quotient = x // divisor
        self.log.append(quotient)
        return quotient * 2


def test_only_the_appends_before_an_exception_happen():
    module = scripted_copy(Logging())
    x = torch.arange(5)
    module(x, x + 1), module(x, x + 1)
    with recording() as activity, pytest.raises(RuntimeError, match="ZeroDivisionError"):
        module(x, x)
    assert (activity.plans, activity.kernel_launches) == (0, 1)
    assert len(module.log) == 5
    assert torch.equal(module.log[-1], x + 1)
