"""What `fusewire.load` takes, and how its model is called."""

import collections
import concurrent.futures
import copy
import dataclasses
import io
import json
import pickle
from pathlib import Path

import pytest
import torch
from exporting import (
    Function,
    archive_of,
    check,
    compare,
    edited,
    load,
    on_device,
    records_of,
    save,
    signature_of,
)
from sample_model import FOLDER, Sample
from torch.utils import _pytree as pytree

import fusewire
from harness import sample

pytestmark = pytest.mark.backends("native", "cuda")


def gate(x, bias):
    return torch.sigmoid(x + bias) * x


@pytest.mark.parametrize("version", ["2.11", "2.14", "2.16"])
@pytest.mark.parametrize("form", ["", "-decomposed"])
def test_files_of_each_version(backend, version, form):
    model = fusewire.load(FOLDER / f"torch-{version}{form}.pt2", backend.device)
    module = Sample()
    for batch, sign in ((3, 1), (1, -1), (7, 1)):
        compare(model, module, sample(batch, 2, 5), gain=torch.full((5,), 0.5 * sign))
    assert model.state() == {"calls": 3}


@pytest.mark.backends("native")
def test_the_readmes_first_example(backend, capsys):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    exec(readme.partition("```python\n")[2].partition("```")[0], {"__name__": "readme"})
    assert capsys.readouterr().out.startswith("Fusewire runs 3 operators as 1 kernel")


def test_each_kind_of_source(backend, tmp_path):
    args = (sample(3, 37), sample(37))
    program = torch.export.export(Function(gate), args)
    path = tmp_path / "gate.pt2"
    torch.export.save(program, path)
    contents = path.read_bytes()
    after_a_header = io.BytesIO(b"header" + contents)
    after_a_header.seek(6)
    with path.open("rb") as file:
        for source in (path, str(path), file, after_a_header, program):
            compare(fusewire.load(source, backend.device), gate, *args)
    assert path.read_bytes() == contents
    with pytest.raises(FileNotFoundError):
        fusewire.load(tmp_path / "missing.pt2")
    with pytest.raises(TypeError, match="not a Function"):
        fusewire.load(Function(gate))


def test_a_program_in_memory_may_return_what_no_file_can(backend):
    def function(x):
        return {(1, 2): (x.exp() + 1).max(0)}

    program = torch.export.export(Function(function), (sample(3, 4),))
    compare(fusewire.load(program, backend.device), function, sample(3, 4))
    assert program.example_inputs is not None
    assert list(program.module()(sample(3, 4))) == [(1, 2)]


Pair = collections.namedtuple("Pair", ["low", "high"])
pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Box:
    x: torch.Tensor
    gain: torch.Tensor


torch.export.register_dataclass(Box, serialized_type_name="tests.Box")


def nested(pair, boxes, mode, *, options):
    y = (pair.low * boxes[0].gain + pair.high).relu() * options["scale"] + options[3]
    return {"pair": Pair(y, y + boxes[0].x), 7: [Box(y * 2, y * 3), None, mode]}


NESTED = (Pair(sample(4), sample(4, seed=1)), [Box(sample(4, seed=2), sample(4, seed=3))], "fast")
OPTIONS = {"scale": 1.5, 3: sample(4, seed=4)}


@pytest.fixture(scope="module")
def nested_file():
    return save(nested, NESTED, {"options": OPTIONS})


def test_arguments_keywords_and_results_nest(backend, nested_file):
    model = load(nested_file)
    assert repr(model) == "<fusewire.ExportedModel(pair, boxes, mode, *, options)>"
    compare(model, nested, *NESTED, options=OPTIONS)
    pair, boxes, mode = NESTED
    compare(model, nested, pair, options={3: sample(4), "scale": 1.5}, mode=mode, boxes=boxes)


def test_a_class_that_is_not_registered_gives_way_to_its_fields(backend, nested_file):
    def rename(program):
        signature_of(program).update(
            json.loads(json.dumps(signature_of(program)).replace("s.B", "s.C"))
        )

    pair, (box,), mode = on_device(NESTED)
    result = load(edited(nested_file, rename))(pair, [vars(box)], mode, options=on_device(OPTIONS))
    expected = nested(*NESTED, options=OPTIONS)[7][0]
    torch.testing.assert_close(result[7][0], vars(expected), check_device=False)


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        (NESTED, {}, "but got no options"),
        ((*NESTED, OPTIONS), {}, "but got 4 positional"),
        (NESTED, {"options": OPTIONS, "mode": "fast"}, "an extra mode"),
        (NESTED, {"options": {"scale": 1.5}}, r"options must have the keys \['scale', 3\]"),
        (
            (NESTED[0], [], "fast"),
            {"options": OPTIONS},
            "boxes must have 1 items, but is a list of 0",
        ),
        ((Pair([], 1), *NESTED[1:]), {"options": OPTIONS}, r"pair\['low'\] is a list"),
        (
            (Pair(2, 1), *NESTED[1:]),
            {"options": OPTIONS},
            r"pair\['low'\] must be a tensor, but is 2",
        ),
    ],
)
def test_a_call_of_another_structure_is_refused(nested_file, args, kwargs, cause):
    with pytest.raises(TypeError, match=cause):
        load(nested_file)(*args, **kwargs)


def test_a_program_with_no_operators():
    x = sample(3)
    assert load(save(lambda x: x, (x,)))(x) is x
    assert load(save(lambda x: (None, 2.5), (x,)))(x) == (None, 2.5)


def test_the_device_takes_weights_and_new_tensors():
    model = fusewire.load(FOLDER / "torch-2.14.pt2", "meta")
    assert model.state()["calls"].is_meta
    contents = save(lambda x: x + torch.arange(3) + torch.tensor([1, 2, 3]).to("cpu"), (sample(3),))
    model = fusewire.load(io.BytesIO(contents), torch.device("meta"))
    assert model(torch.empty(3, device="meta")).is_meta
    with pytest.raises(ValueError, match="x is on cpu, but the model was loaded for meta"):
        model(sample(3))
    with pytest.raises(ValueError, match="the device cuda:99 cannot be used"):
        fusewire.load(io.BytesIO(contents), "cuda:99")


def test_a_file_saved_on_another_device(backend):
    records = records_of((FOLDER / "torch-2.14.pt2").read_bytes())
    cpu, gpu = b'"type": "cpu", "index": null', b'"type": "cuda", "index": 99'
    contents = archive_of({name: each.replace(cpu, gpu) for name, each in records.items()})
    with pytest.raises(ValueError, match="cannot go to cuda:99, so choose another device"):
        fusewire.load(io.BytesIO(contents))
    compare(load(contents), Sample(), sample(3, 2, 5), gain=sample(5))


def test_threads_share_a_model(backend):
    module = torch.nn.Sequential(torch.nn.Linear(32, 48), torch.nn.GELU(), torch.nn.Linear(48, 8))
    model = check(module, sample(16, 32), dynamic_shapes=({0: torch.export.Dim("rows")},))
    inputs = [sample(rows % 13 + 1, 32, seed=rows) for rows in range(200)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model, on_device(inputs)))
    torch.testing.assert_close(results, list(map(module, inputs)), check_device=False)


def test_the_callers_modes(backend):
    def function(x):
        with torch.no_grad():
            fixed = x.exp() + 1
        return (x @ x.t()).float().sum(1, keepdim=True) * fixed

    with torch.inference_mode():
        counter = fusewire.load(FOLDER / "torch-2.14.pt2")
    counter(sample(3, 2, 5), gain=sample(5))
    assert counter.state() == {"calls": 1}

    model = check(function, sample(3, 4))
    ours, theirs = on_device(sample(3, 4)).requires_grad_(), sample(3, 4).requires_grad_()
    with torch.autocast(backend.device):
        result = model(ours)
    result.sum().backward()
    function(theirs).sum().backward()
    torch.testing.assert_close(ours.grad.cpu(), theirs.grad)


def test_explain_leaves_the_state_alone(backend):
    model = fusewire.load(FOLDER / "torch-2.14.pt2", backend.device)
    text = str(fusewire.explain(model, on_device(sample(3, 2, 5)), gain=on_device(torch.ones(5))))
    assert "sin_mul" in text
    assert "higher_order::cond: each of its bodies is compiled by itself" in " ".join(text.split())
    assert model.state() == {"calls": 0}

    class Gate(torch.nn.Module):
        def forward(self, x, bias):
            return torch.sigmoid(x + bias) * x

    args = (sample(3, 37), sample(37))
    text = str(fusewire.explain(load(save(Gate(), args)), *on_device(args)))
    assert "Fusewire runs 3 operators as 1 kernel" in text
    assert "return torch.sigmoid(x + bias) * x" in text


def test_a_model_outlives_its_copies_and_is_not_pickled():
    args = (sample(3, 37), sample(37))
    model = copy.copy(copy.deepcopy(load(save(gate, args))))
    compare(model, gate, *args)
    with pytest.raises(TypeError, match="Load its file"):
        pickle.dumps(model)
