"""`fusewire warm`."""

import argparse

import fusewire
from _fusewire_command import CommandError, cache, saved_model
from _fusewire_command.inputs import make_arguments
from _fusewire_command.progress import progress
from fusewire._explain.recording import CALLS_TO_WARM_UP


def run(options: argparse.Namespace) -> None:
    saved_model.require_fusion()
    _require_cache()
    saved_model.set_up(options)
    calls = [options.inputs, *options.also]
    # A model's first kernels are for the sizes of its first call, so each has a turn at that.
    for first in range(len(calls)):
        model = saved_model.load(options)
        with progress(f"Compiling, pass {first + 1} of {len(calls)}"):
            for inputs in calls[first:] + calls[:first]:
                arguments = make_arguments(model, inputs, saved_model.device_of(options))
                with saved_model.calling(model, inputs, options):
                    for _ in range(CALLS_TO_WARM_UP):
                        model(*saved_model.copies_of(arguments))

    totals = fusewire.stats()
    print(f"Kernels: {totals['kernels_compiled']} compiled, {totals['disk_cache_hits']} found.")
    print(cache.summary(_require_cache()))
    saved_model.say_if_nothing_fused()


def _require_cache() -> cache.State:
    state = cache.state()
    if state is None:
        raise CommandError(cache.OFF)
    if state["obstacle"]:
        raise CommandError(f"{state['obstacle']}. {cache.REMEDY}")
    return state
