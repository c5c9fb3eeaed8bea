"""Races Fusewire against eager, stock TorchScript and Inductor, in one process.

Each engine's result is checked before it is timed. Times are medians of interleaved rounds. Cold
start is the extra time of the first five calls, with the disk caches empty when the run begins.
"""

import argparse
import functools
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Collection

import torch

from benchmark import (
    applications,
    compile_time,
    compiled_training,
    full_training,
    generation,
    held_out,
    hunt,
    model_memory,
    model_race,
    operator_sweep,
    report,
    row_sweep,
    script_training,
)
from benchmark.bandwidth import copy_rate
from benchmark.engines import ENGINES, TORCH_COMPILE_ENGINES, VARIANTS
from benchmark.full_models import FULL_MODELS
from benchmark.measurement import measure
from benchmark.model_engines import MODEL_ENGINES, ONLY_DEVICE
from benchmark.models import MODELS
from benchmark.process import set_up_process
from benchmark.workloads import SIZES, WORKLOADS
from benchmark.zoo import ZOO
from fusewire import _testing

_DTYPES = ("float32", "bfloat16", "float16", "float64")
_CACHE_VARIABLES = (
    "CUDA_CACHE_PATH",
    "FUSEWIRE_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)


def main() -> None:
    # These libraries' messages would break the tables.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    warnings.filterwarnings("ignore", "flex_attention called without")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Before anything starts CUDA, which reads its variable once.
        os.environ.update({name: os.path.join(folder, name) for name in _CACHE_VARIABLES})
        options = _parse_options()
        set_up_process(options.default_heap)
        _run(options)


def _run(options: argparse.Namespace) -> None:
    print(_describe_machine(options))
    dtype = getattr(torch, options.dtype)
    if options.hunt:
        sys.exit(0 if hunt.run(options.hunt, options.device, options.shrink) else 1)
    elif options.sweep:
        _sweep(options, dtype)
    elif options.applications:
        applications.run(options.applications, options.device)
    elif options.generation:
        generation.run(options.engines, options.device, dtype)
    elif options.full_training:
        full_training.run(
            options.full_training, options.engines, options.device, options.side_by_side
        )
    elif options.training and options.torch_compile:
        models = {name: MODELS[name] for name in options.models or compiled_training.MODEL_NAMES}
        compiled_training.run(models, options.engines, options.device, dtype)
    elif options.training:
        script_training.run(options.device, dtype)
    elif options.models or options.full_models:
        _run_models(options, dtype)
    else:
        _run_workloads(options, dtype)


def _run_models(options: argparse.Namespace, dtype: torch.dtype) -> None:
    models = {name: (MODELS | ZOO)[name] for name in options.models or ()}
    for name in options.full_models or ():
        models[name] = functools.partial(FULL_MODELS[name], options.device)
    if options.memory:
        model_memory.run(models, dtype)
    else:
        model_race.run(models, options.engines, options.device, dtype, options.side_by_side)


def _run_workloads(options: argparse.Namespace, dtype: torch.dtype) -> None:
    known = TORCH_COMPILE_ENGINES if options.torch_compile else ENGINES | VARIANTS
    engines = {name: known[name] for name in options.engines}
    for size in options.sizes:
        rows = SIZES[options.device][size]
        report.print_heading(size, options.engines)
        table = {}
        for name in options.workloads:
            torch.manual_seed(0)
            inputs = WORKLOADS[name].make_inputs(rows, options.device, dtype)
            table[name] = measure(WORKLOADS[name].function, inputs, engines, options.torch_compile)
            report.print_measurement(name, table[name])
        report.print_summary(table, options.engines)
        if size == "large":
            report.print_bandwidths(table, options.engines, copy_rate(rows * 1024, options.device))


def _sweep(options: argparse.Namespace, dtype: torch.dtype) -> None:
    os.environ["FUSEWIRE_MIN_GROUP_SIZE"] = "1"
    _testing.read_environment()
    if options.sweep == "rows":
        row_sweep.run(options.device, dtype, options.engines)
    elif options.sweep == "nodes":
        compile_time.run(options.device, dtype)
    else:
        operator_sweep.run(options.sweep, options.device, dtype)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("--device", choices=SIZES, default="cpu")
    parser.add_argument("--dtype", choices=_DTYPES, default="float32")
    parser.add_argument(
        "--sweep",
        choices=("rows", "nodes", *operator_sweep.SWEEPS),
        help="instead of the workloads, time lone operators over many row lengths or many shapes, "
        "or the compiler over many nodes",
    )
    parser.add_argument(
        "--training",
        action="store_true",
        help="instead of the workloads, time models that take derivatives",
    )
    parser.add_argument(
        "--torch-compile",
        action="store_true",
        help="run Fusewire as the back end of torch.compile, for the workloads or for --training; "
        "a cold start then leaves out Dynamo and AOTAutograd",
    )
    parser.add_argument(
        "--hunt",
        nargs="?",
        type=_seeds,
        const=range(1000),
        metavar="SEEDS",
        help="look for random programs that are slower than eager or stock, hold much more memory "
        "or keep compiling: those of seeds such as 7,20-29 (default: 0-999)",
    )
    parser.add_argument(
        "--no-shrink", dest="shrink", action="store_false", help="print such programs whole"
    )
    _add_workload_options(parser)
    _add_model_options(parser)
    parser.add_argument(
        "--engines",
        type=_some_of([*MODEL_ENGINES, *VARIANTS]),
        help=f"some of {', '.join(ENGINES | VARIANTS)}, or for models of "
        f"{', '.join(MODEL_ENGINES)}: symbolic and relaxed are Fusewire with those settings, "
        "onednn is TorchScript's oneDNN fuser, freezing is Inductor's, graphs adds its CUDA "
        "graphs, ort is ONNX Runtime, u- means not frozen, c- through torch.compile, and e- "
        "through torch.export",
    )
    parser.add_argument(
        "--default-heap", action="store_true", help="let malloc give freed memory back, as it would"
    )
    options = parser.parse_args()
    options.engines = options.engines or _default_engines(options)
    options.workloads = options.workloads or [
        name for name, workload in WORKLOADS.items() if workload.family in options.families
    ]
    has_models = options.models or options.full_models
    known: Collection[str] = MODEL_ENGINES if has_models else ENGINES | VARIANTS
    known = full_training.ENGINES if options.full_training else known
    known = generation.ENGINES if options.generation else known
    if not set(options.engines) <= set(known):
        parser.error(f"the engines for this are {', '.join(known)}")
    if options.torch_compile:
        if options.sweep or options.full_training or (has_models and not options.training):
            parser.error("--torch-compile is for the workloads or for --training")
        if not set(options.engines) <= set(TORCH_COMPILE_ENGINES):
            parser.error(f"its engines are {', '.join(TORCH_COMPILE_ENGINES)}")
    if options.memory and (not has_models or options.device != "cpu"):
        parser.error("--memory needs --models, --full-models or --zoo, on the CPU")
    if options.side_by_side and options.device != "cuda":
        parser.error("--side-by-side needs --device cuda")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no CUDA device")
    return options


def _add_workload_options(parser: argparse.ArgumentParser) -> None:
    families = list(dict.fromkeys(workload.family for workload in WORKLOADS.values()))
    lists = {"--sizes": list(SIZES["cpu"]), "--families": families, "--workloads": list(WORKLOADS)}
    for flag, choices in lists.items():
        description = f"some of {', '.join(choices)}, joined by commas"
        parser.add_argument(flag, type=_some_of(choices), help=description)
    tuned = [family for family in families if family != held_out.FAMILY]
    parser.set_defaults(sizes=lists["--sizes"], families=tuned)


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--models",
        nargs="?",
        type=_some_of(MODELS | ZOO),
        const=list(MODELS),
        help=f"instead of the workloads, time whole models (default: {', '.join(MODELS)})",
    )
    parser.add_argument(
        "--zoo",
        dest="models",
        action="store_const",
        const=list(ZOO),
        help=f"time {len(ZOO)} other architectures, beside stock TorchScript alone",
    )
    suites: dict[str, tuple[str, Collection[str]]] = {
        "--full-models": ("models at the sizes that people serve", FULL_MODELS),
        "--full-training": ("whole training steps through torch.compile", full_training.TASKS),
        "--applications": ("programs that people ship", applications.APPLICATIONS),
    }
    for flag, (what, names) in suites.items():
        description = f"time {what} (default: {', '.join(names)})"
        parser.add_argument(
            flag, nargs="?", type=_some_of(names), const=list(names), help=description
        )
    parser.add_argument(
        "--generation", action="store_true", help=f"time text generation by {generation.MODEL}"
    )
    parser.add_argument(
        "--side-by-side",
        action="store_true",
        help="compile all models at once, in separate processes, which lengthens cold starts",
    )
    parser.add_argument("--memory", action="store_true", help="measure the models' peak memory")


def _default_engines(options: argparse.Namespace) -> list[str]:
    if options.hunt:
        return ["eager", "stock", "fusewire"]
    if options.torch_compile:
        return list(TORCH_COMPILE_ENGINES)
    if options.generation:
        return list(generation.ENGINES)
    if options.training:
        return list(script_training.ENGINES)
    usable = [e for e in MODEL_ENGINES if ONLY_DEVICE.get(e, options.device) == options.device]
    if options.full_training:
        return [name for name in usable if name in full_training.ENGINES]
    if not (options.models or options.full_models):
        return list(ENGINES)
    if options.memory or not set(options.models or ()) <= set(MODELS):
        return ["stock", "fusewire", "u-stock", "u-fusewire"]
    return usable


def _some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(name.strip() for name in text.split(",")))
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return names

    return parse


def _seeds(text: str) -> list[int]:
    spans = [[int(end) for end in item.split("-")] for item in text.split(",")]
    return [seed for span in spans for seed in range(span[0], span[-1] + 1)]


def _describe_machine(options: argparse.Namespace) -> str:
    text = f"PyTorch {torch.__version__}, {options.dtype}, "
    if options.device == "cuda":
        return text + torch.cuda.get_device_name()
    text += f"{torch.backends.cpu.get_cpu_capability()} CPU, {torch.get_num_threads()} threads"
    if "inductor" in options.engines:
        # Importing Inductor takes seconds, so a run without it does not.
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        # It turns scalar in silence if its probe cannot link SLEEF, and is then no fair peer.
        text += f"; Inductor's vectors: {pick_vec_isa() or 'NONE, so its times mean little'}"
    return text
