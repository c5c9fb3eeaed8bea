"""The programs. Each is a function that makes the calls which need plans."""

import functools
import warnings

import torch
from random_indexing import RandomIndexing
from random_programs import RandomProgram
from random_reductions import RandomReductions

from benchmark import compiled_training, held_out, models, workloads  # noqa: F401
from harness import environment, fresh, sample
from harness.scripting import prepare

CPU = "avx2"
TARGETS = (CPU, "avx512", "simulated_gpu")

_RANDOM_SEEDS = 25
# Library calls of the kinds that the models lack, with the sizes of their operands.
_LIBRARY_CALLS = {
    "attention": (
        "F.scaled_dot_product_attention(a, b, c, is_causal=True) + 1",
        [(2, 4, 40, 16)] * 3,
    ),
    "batched_product": ("torch.baddbmm(c, a, b).relu()", [(5, 40, 60), (5, 60, 70), (5, 1, 70)]),
    "small_product": ("(a @ b + c).tanh()", [(3, 8), (8, 8), (8,)]),
    "vector_product": ("F.linear(a.sigmoid(), b, c) * 2", [(1, 200), (300, 200), (300,)]),
    "convolution_1d": ("F.conv1d(a * 2, b, c, 2).relu()", [(2, 8, 50), (16, 8, 5), (16,)]),
    "convolution_3d": ("F.conv3d(a, b, c) * 2", [(1, 4, 8, 8, 8), (6, 4, 3, 3, 3), (6,)]),
    "grouped": ("F.conv2d(a, b, c, groups=4) + 1", [(2, 16, 9, 9), (8, 4, 3, 3), (8,)]),
    "transposed": ("F.conv_transpose2d(a, b, c, 2).tanh()", [(2, 8, 9, 9), (8, 6, 4, 4), (6,)]),
    "dropout": ("torch.dropout(a @ b, 0.5, True) + c", [(40, 60), (60, 70), (70,)]),
}


def programs():
    """Names, each with the target to compile for and the function to call."""
    for name, workload in workloads.WORKLOADS.items():
        for target in TARGETS:
            yield f"{name}.{target}", target, functools.partial(_run_workload, workload)
    for kind in (RandomProgram, RandomReductions, RandomIndexing):
        for seed in range(_RANDOM_SEEDS):
            target = TARGETS[seed % len(TARGETS)]
            yield f"{kind.__name__}.{seed}", target, functools.partial(_run_random, kind, seed)
    for name, (source, shapes) in _LIBRARY_CALLS.items():
        for target in (CPU, "simulated_gpu"):
            yield f"{name}.{target}", target, functools.partial(_run_library_call, source, shapes)
    for name, make in models.MODELS.items():
        yield name, CPU, functools.partial(_run_model, make)
    for name in compiled_training.MODEL_NAMES:
        yield f"{name}.training", CPU, functools.partial(_train, models.MODELS[name])


def _call_twice(function, *calls):
    """TorchScript only profiles a graph's first call."""
    with torch.no_grad():
        for arguments in (calls[0], *calls):
            function(*arguments)


def _run_workload(workload):
    for dtype in (torch.float32, torch.bfloat16):
        calls = [workload.make_inputs(rows, "cpu", dtype) for rows in (128, 256)]
        _call_twice(fresh(workload.function), *calls)


def _run_random(kind, seed):
    program = kind(seed)
    calls = [make() for make in program.calls]
    with environment(FUSEWIRE_MIN_GROUP_SIZE=1):
        _call_twice(prepare(program.source, calls[0])[1], *calls)


def _run_library_call(source, shapes):
    for dtype in (torch.float32, torch.bfloat16, torch.float64):
        call = [sample(*shape, dtype=dtype) for shape in shapes]
        _call_twice(prepare(source, call)[1], call)


def _run_model(make):
    model = make()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if model.is_traced:
            scripted = torch.jit.trace(model.module, model.inputs, check_trace=False)
        else:
            scripted = torch.jit.script(model.module)
    frozen = torch.jit.freeze(scripted)
    for module in (scripted, frozen):
        _call_twice(module, model.inputs)


def _train(make):
    compiled_training.Trainer(make(), "fusewire").step()
