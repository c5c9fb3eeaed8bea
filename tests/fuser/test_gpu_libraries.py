"""cuBLASLt and cuDNN: what they take, what folds into them, and the settings that they obey."""

import contextlib
import math

import pytest
import torch

from harness import Steps, check, output_of, recording, run_python, sample, whole_operands
from harness.scripting import prepare

pytestmark = pytest.mark.backends("cuda")

DTYPES = [torch.float16, torch.bfloat16, torch.float32]


def channels_last(images):
    return images.contiguous(memory_format=torch.channels_last)


def steps_of(source, call):
    activity = check(source, call, steps=Steps.LIBRARY, signed_zeros=False).calls[0]
    assert activity.gpu_library_calls == activity.library_calls, "ATen made a call"
    return activity.library_calls, activity.kernel_launches


def folds_relu():
    return torch.cuda.get_device_capability() >= (9, 0)


@contextlib.contextmanager
def setting(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_bias_a_residual_and_a_relu_fold_into_a_product(backend, dtype):
    call = whole_operands((4096, 32), (4096, 32), (4096,), (4096, 4096), dtype=dtype)
    call[0][5, 3] = math.nan
    call[2][7] = math.inf
    assert steps_of("(F.linear(a, b, c) + d).relu()", call) == (1, 0 if folds_relu() else 1)


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("a @ b", [(33, 17), (17, 9)]),
        ("a.t() @ b.t()", [(17, 33), (9, 17)]),
        ("a[:, 1:] @ b[1:, 1:]", [(33, 17), (17, 9)]),
        ("a @ b", [(3, 2, 5, 9), (3, 2, 9, 6)]),
        ("a @ b", [(1, 5, 9), (4, 9, 6)]),
        ("a.transpose(1, 2) @ b", [(3, 5, 2, 9), (3, 2, 9, 6)]),
        ("a @ b", [(40, 2), (2, 9)]),
        ("a @ b", [(1, 9), (9, 6)]),
        ("a.t() @ b", [(9, 40), (9,)]),
    ],
    ids=str,
)
def test_layouts_of_products(backend, source, shapes):
    for dtype in (torch.bfloat16, torch.float32):
        assert steps_of(f"({source}) + 1", whole_operands(*shapes, dtype=dtype))[0] == 1


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_bias_a_residual_and_a_relu_fold_into_a_convolution(backend, dtype):
    a, b, c = whole_operands((16, 32, 64, 64), (32, 32, 3, 3), (32,), dtype=dtype)
    a[0, 3, 5, 5] = math.nan
    c[7] = math.inf
    call = (channels_last(a), channels_last(b), c)
    source = "(F.conv2d(a, b, c, padding=1) + a).relu()"
    assert steps_of(source, call) == (1, 0 if folds_relu() else 1)


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("F.conv2d(a, b, groups=2)", [(2, 16, 9, 7), (8, 8, 3, 3)]),
        ("F.conv2d(a, b, padding=1)", [(2, 6, 9, 7), (5, 6, 3, 3)]),
        ("F.conv1d(a, b, stride=2)", [(2, 10, 30), (8, 10, 3)]),
        ("F.conv3d(a, b, groups=2)", [(2, 4, 5, 4, 6), (8, 2, 2, 2, 2)]),
        ("F.conv_transpose2d(a, b, stride=2, output_padding=1)", [(2, 8, 5, 4), (8, 16, 3, 3)]),
        ("F.conv_transpose1d(a, b, stride=3)", [(2, 8, 5), (8, 3, 2)]),
    ],
    ids=str,
)
def test_kinds_of_convolution(backend, source, shapes):
    for dtype in (torch.float16, torch.float32):
        assert steps_of(f"{source} + 1", whole_operands(*shapes, dtype=dtype))[0] == 1


def error_of(source, call):
    call = [each.cuda() for each in call]
    eager, fused = prepare(source, call)
    fused(*call)
    with recording() as activity:
        actual = fused(*call)
    assert activity.fused_calls == 1
    exact = eager(*(each.double() for each in call))
    return ((actual - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("rows", [64, 4096])
def test_products_use_tf32_only_if_allowed(backend, rows):
    call = (sample(rows, 256), sample(512, 256))
    assert error_of("F.linear(a, b) * 2", call) < 1e-6
    with setting(torch.backends.cuda.matmul, "allow_tf32", True):
        assert 1e-5 < error_of("F.linear(a, b) * 2", call) < 5e-4


@pytest.mark.parametrize("batch", [1, 64])
def test_convolutions_use_tf32_only_if_allowed(backend, batch):
    call = (sample(batch, 64, 28, 28), sample(64, 64, 3, 3))
    with setting(torch.backends.cudnn, "allow_tf32", True):
        assert 1e-5 < error_of("F.conv2d(a, b) * 2", call) < 5e-4
    with setting(torch.backends.cudnn, "allow_tf32", False):
        assert error_of("F.conv2d(a, b) * 2", call) < 2e-6


def test_cudnn_is_not_called_when_it_is_switched_off(backend):
    call = whole_operands((2, 16, 9, 7), (8, 8, 3, 3))
    with setting(torch.backends.cudnn, "enabled", False):
        report = check(
            "F.conv2d(a, b, groups=2) + 1", call, steps=Steps.LIBRARY, signed_zeros=False
        )
    assert report.calls[0].gpu_library_calls == 0


TIMED = """
import torch
from fusewire import _testing

torch.backends.cudnn.benchmark = {benchmark}
torch.manual_seed(0)
a, b = (torch.randn(shape, device="cuda").half() for shape in ((32, 64, 28, 28), (64, 32, 3, 3)))

def layer(a, b):
    images = torch.nn.functional.conv2d(a, b, groups=2)
    return images.flatten(1)[:, :256] @ b.flatten(1).repeat(4, 1)

result = torch.compile(layer, backend="fusewire", mode="{mode}")(a, b)
print(_testing.take_log()["algorithms_timed"], result.double().sum().item())
"""


@pytest.mark.parametrize(("flag", "mode"), [(True, "default"), (False, "max-autotune")])
def test_algorithms_are_timed_once_if_the_user_asks(backend, tmp_path, flag, mode):
    def run():
        code = TIMED.format(benchmark=flag, mode=mode)
        return output_of(run_python(code, FUSEWIRE_CACHE_DIR=tmp_path)).split()

    (first_timed, first_sum), (second_timed, second_sum) = run(), run()
    assert (int(first_timed) > 1, int(second_timed), second_sum) == (True, 0, first_sum)


def test_no_algorithm_is_timed_by_default(backend):
    with recording() as activity:
        _, fused = prepare("F.conv2d(a, b, groups=2) + 1", whole_operands((1,), (1,)))
        for _ in range(3):
            fused(*(each.cuda() for each in whole_operands((3, 16, 11, 7), (8, 8, 3, 3))))
    assert (activity.gpu_library_calls, activity.algorithms_timed) == (2, 0)
