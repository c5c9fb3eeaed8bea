"""Checks random programs of all families against eager, until the time is up.

Each seed chooses a kind of program, a back end, and perhaps random loop transforms. With
--torch-compile the programs go through `torch.compile`, with gradients, against `aot_eager`.
"""

import argparse
import collections
import faulthandler
import functools
import itertools
import random
import sys
import time
import traceback
import warnings

from random_compiled import check_compiled_seed, with_gradients
from random_families import RandomExact, RandomInexact
from random_indexing import RandomIndexing
from random_loops import RandomLoops
from random_programs import RandomProgram
from random_reductions import RandomReductions

import fusewire
from harness import backends, check, environment
from harness.checking import Anything

_SECONDS_BETWEEN_PROGRESS_LINES = 60
_BACKENDS = {"native": 5, "avx2": 1, "sse2": 1, "interpreter": 1, "simulated_gpu": 3, "cuda": 5}
_KINDS = {
    RandomProgram: 1,
    RandomIndexing: 2,
    RandomReductions: 2,
    RandomLoops: 2,
    RandomExact: 4,
    RandomInexact: 4,
}


def check_seed(seed, backend=None, gradients=False):
    """Returns whether generated code ran."""
    chooser = random.Random(seed)
    available = {name: weight for name, weight in _BACKENDS.items() if backends.is_available(name)}
    (drawn,) = chooser.choices(list(available), list(available.values()))
    backend = backend or drawn
    (kind,) = chooser.choices(list(_KINDS), list(_KINDS.values()))
    transforms = seed if chooser.random() < 0.2 else None
    program = kind(seed)
    calls = list(program.calls)
    if gradients and kind is not RandomLoops:  # Those have only integers.
        # After a call without any, which keeps TorchScript's own autodiff away.
        calls[1:] = with_gradients(program.source, calls, chooser)
    is_exact = not isinstance(program, RandomReductions)
    switches = environment(FUSEWIRE_RANDOM_TRANSFORM_SEED=transforms, FUSEWIRE_FALLBACK="never")
    try:
        with backends.use(backend), switches:
            report = check(
                program.source,
                *calls,
                unfused=Anything(),
                must_fuse=False,
                exact=is_exact,
                signed_zeros=is_exact,
                may_deoptimize=kind is RandomLoops,
            )
    except Exception as error:
        raise AssertionError(f"{kind.__name__} on {backend}:\n{program.source}") from error
    return any(call.kernel_launches for call in report.calls)


def differs_in_stock(check_one, seed, backend):
    """TorchScript's own optimiser changes a few results."""
    with fusewire.enabled(False):
        try:
            check_one(seed, backend)
        except AssertionError:
            return True
    return False


def main():
    parser = argparse.ArgumentParser(prog="tools/fuzz", description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", help="check only these")
    parser.add_argument("--backend", choices=_BACKENDS, help="instead of those that seeds choose")
    parser.add_argument("--torch-compile", action="store_true", help="instead of TorchScript")
    parser.add_argument("--gradients", action="store_true", help="through TorchScript too")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    faulthandler.enable()

    check_scripted = functools.partial(check_seed, gradients=options.gradients)
    check_one = check_compiled_seed if options.torch_compile else check_scripted
    counts = collections.Counter()
    start = last_progress = time.monotonic()
    for seed in options.seeds or itertools.count(options.first_seed):
        try:
            counts["fused" if check_one(seed, options.backend) else "ran no kernel"] += 1
        except AssertionError:
            finding = traceback.format_exc(limit=0)
            is_stocks = not options.torch_compile and differs_in_stock(
                check_one, seed, options.backend
            )
            verdict = "differ without Fusewire too" if is_stocks else "differ"
            counts[verdict] += 1
            print(f"SEED {seed}, among those that {verdict}\n{finding}", flush=True)
        if time.monotonic() > last_progress + _SECONDS_BETWEEN_PROGRESS_LINES:
            last_progress = time.monotonic()
            print(f"Up to seed {seed}: {dict(counts)}", flush=True)
        if time.monotonic() > start + options.minutes * 60:
            break
    print(f"Programs: {dict(counts)}")
    sys.exit(1 if counts["differ"] else 0)


if __name__ == "__main__":
    main()
