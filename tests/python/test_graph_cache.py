"""Graphs of `torch.compile` are kept between processes, and never serve where they are stale."""

import io
import logging

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch._higher_order_ops import map as map_rows
from torch.nn.attention import SDPBackend, sdpa_kernel

from fusewire._compile import caching, donation, packing
from harness import environment, output_of, recording, run_python, sample


@pytest.fixture(autouse=True)
def _empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "graphs"))
    with environment(FUSEWIRE_CACHE_DIR=tmp_path / "kernels"):
        yield


def is_found(function, *calls, **options):
    """Compiles as a new process would, compares with eager, and tells whether the cache served."""
    torch.compiler.reset()
    hits = counters["aot_autograd"]["autograd_cache_hit"]
    compiled = torch.compile(function, backend="fusewire", **options)
    for call in calls:
        with recording() as activity:
            actual = results_of(compiled, call)
        torch.testing.assert_close(actual, results_of(function, call))
        assert activity.kernel_launches or call is not calls[0]
    return counters["aot_autograd"]["autograd_cache_hit"] > hits


def results_of(function, call):
    result = function(*call)
    if not result.requires_grad:
        return result
    learnt = [each for each in call if isinstance(each, torch.Tensor) and each.requires_grad]
    kept = torch.autograd.grad(result.sum(), learnt, retain_graph=True)
    return result, kept, torch.autograd.grad(result.sum(), learnt)


def gate(x):
    return (x * 2 + 1).sigmoid() * x


def classify(images, filters):
    features = F.max_pool2d(F.conv2d(images, filters).relu(), 2)
    for _ in range(4):
        features = features.flatten(1).tanh() * torch.tensor(0.5)
    return features.log_softmax(1).square().mean()


def test_a_training_step_with_all_that_it_saves(monkeypatch):
    monkeypatch.setattr(packing, "DEVICE_TYPES", ("cpu",))
    monkeypatch.setattr(donation, "FEWEST_BYTES", 1)
    call = sample(2, 3, 8, 8) / 4, (sample(4, 3, 3, 3) / 4).requires_grad_()
    assert [is_found(classify, call) for _ in range(2)] == [False, True]


def test_symbolic_sizes_and_integers_that_need_python():
    def function(x, number):
        return (x[1:] + (number * number * len(x)) % 1001) * 3

    calls = (torch.arange(5), 3), (torch.arange(9), 2**61 + 1)
    assert [is_found(function, *calls, dynamic=True) for _ in range(2)] == [False, True]


@pytest.mark.parametrize("trains", [False, True])
def test_side_effects(trains, capfd):
    def noisy(x):
        torch.ops.aten._print("called")
        return gate(torch.linalg.cholesky(torch.diag(x * x + 1)))

    call = (sample(3).requires_grad_(trains),)
    assert [is_found(noisy, call) for _ in range(2)] == [False, True]
    assert capfd.readouterr().out == "called\n" * 4


def test_regions():
    region = torch.compiler.nested_compile_region(lambda x: gate(x))
    call = (sample(3, 5).requires_grad_(),)
    assert [is_found(lambda x: region(region(x)), call) for _ in range(2)] == [False, True]


def test_compiled_autograd_runs_a_stored_backward_pass():
    x = sample(3, 5).requires_grad_()
    assert not is_found(gate, (x,))
    torch.compiler.reset()
    loss = torch.compile(gate, backend="fusewire")(x).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="fusewire")):
        loss.backward()
    torch.testing.assert_close(x.grad, torch.func.grad(lambda x: gate(x).sum())(x))


def test_another_build_or_mode_or_setting_compiles_anew(monkeypatch):
    def attend(x):
        return gate(F.scaled_dot_product_attention(x, x, x))

    call = (sample(1, 2, 5, 8) / 4,)
    assert not is_found(attend, call)
    assert is_found(attend, call, mode="reduce-overhead")
    assert not is_found(attend, call, mode="max-autotune")
    assert is_found(attend, call, options={"max_autotune": True})
    with sdpa_kernel(SDPBackend.MATH):
        assert not is_found(attend, call)
    monkeypatch.setattr(caching, "_identity", lambda: "another")
    assert not is_found(attend, call)


def test_a_custom_operator_may_have_changed():
    x = sample(4).requires_grad_()
    for factor in 2, 3:
        with torch.library._scoped_library("cache_test", "FRAGMENT") as library:
            library.define("scaled(Tensor x) -> Tensor")
            library.impl("scaled", lambda x, by=factor: x * by, "CompositeImplicitAutograd")
            assert not is_found(lambda x: gate(torch.ops.cache_test.scaled(x)), (x,))


def test_inputs_may_overlap_or_start_elsewhere():
    def update(x, y):
        x.mul_(2)
        return x + y.as_strided((3,), (1,)) * 2

    for views in (lambda a, b: (a[:3], b[:3]), lambda a, b: (a[:3], a[1:4])):
        torch.compiler.reset()
        actual = torch.compile(update, backend="fusewire")(*views(sample(6), sample(6, seed=1)))
        torch.testing.assert_close(actual, update(*views(sample(6), sample(6, seed=1))))
    assert not is_found(gate, (sample(6)[:3],))
    assert not is_found(gate, (sample(6)[1:4],))


def test_it_is_off_with_the_disk_cache_or_in_a_folder_that_anyone_may_fill(tmp_path):
    call = (sample(5),)
    assert [is_found(gate, call) for _ in range(2)] == [False, True]
    with environment(FUSEWIRE_CACHE_DIR="off"):
        assert not is_found(gate, call)
    (tmp_path / "graphs").chmod(0o777)
    assert not is_found(gate, call)


def test_a_damaged_entry_is_compiled_anew(tmp_path):
    call = (sample(5),)
    assert not is_found(gate, call)
    (entry,) = (tmp_path / "graphs").glob("aotautograd/*/*")
    entry.write_bytes(entry.read_bytes()[:100])
    assert not is_found(gate, call)


@pytest.mark.parametrize(
    "choice", [{"mode": "max-autotune-no-cudagraphs"}, {"options": {"triton.cudagraphs": True}}]
)
def test_inductors_choices_give_no_warning(choice, monkeypatch):
    messages = []
    monkeypatch.setattr(logging.Logger, "warning", lambda _, *words, **__: messages.append(words))
    assert not is_found(gate, (sample(5),), **choice)
    assert not messages


def saved_ahead_of_time(function, call, path):
    with torch._dynamo.config.patch(enable_aot_compile=True):  # For PyTorch 2.11.
        compiled = torch.compile(function, backend="fusewire", fullgraph=True)
        compiled.aot_compile((call, {})).save_compiled_function(str(path))
    return io.BytesIO(path.read_bytes())


def branch(x):
    return torch.cond(x.sum() > 0, gate, lambda x: map_rows(gate, -x), (x,))


@pytest.mark.skipif(torch.__version__ < "2.14", reason="Dynamo cannot load the guards of `cond`")
def test_control_flow_compiled_ahead_of_time(tmp_path):
    x = sample(3, 5).abs()
    loaded = torch.compiler.load_compiled_function(
        saved_ahead_of_time(branch, (x,), tmp_path / "f")
    )
    with recording() as activity:
        torch.testing.assert_close((loaded(x), loaded(-x)), (gate(x), gate(x)))
    assert activity.fused_calls >= 4


def test_another_build_refuses_what_was_compiled_ahead_of_time(tmp_path, monkeypatch):
    saved = saved_ahead_of_time(gate, (sample(5),), tmp_path / "f")
    monkeypatch.setattr(caching, "_identity", lambda: "another")
    with pytest.raises(RuntimeError, match="another build of Fusewire"):
        torch.compiler.load_compiled_function(saved)


PROGRAM = """
import pathlib, sys, torch
folder = pathlib.Path(sys.argv[1])
sys.path.append(sys.argv[1])
from model import layer

torch._dynamo.config.enable_aot_compile = True
call = torch.randn(4, 8), torch.randn(8, 8, requires_grad=True)
compiled = torch.compile(layer, backend="fusewire", fullgraph=True)
if sys.argv[2] == "saves":
    compiled(*call)
    (folder / "artifacts").write_bytes(torch.compiler.save_cache_artifacts()[0])
    ahead = compiled.aot_compile((call, {}))
    ahead.save_compiled_function(str(folder / "layer"))
else:
    torch._functorch.aot_autograd.create_aot_state = None  # Tracing would fail.
    torch.compiler.load_cache_artifacts((folder / "artifacts").read_bytes())
    with open(folder / "layer", "rb") as file:
        ahead = torch.compiler.load_compiled_function(file)
for function in ahead, compiled:
    results = function(*call), layer(*call)
    torch.testing.assert_close(*[(y, torch.autograd.grad(y.sum(), call[1])) for y in results])
print(sys.modules["fusewire"].stats()["fused_calls"])
"""


@pytest.mark.backends("native")
def test_another_machine_loads_what_was_saved_and_traces_nothing(tmp_path, backend):
    (tmp_path / "model.py").write_text("def layer(x, weight):\n    return (x @ weight).tanh() * 2")
    for role in "saves", "loads":
        folders = dict.fromkeys(("FUSEWIRE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), tmp_path / role)
        process = run_python(PROGRAM, tmp_path, role, **folders)
        assert int(output_of(process)) >= 4
