"""`fusewire explain`."""

import argparse

import fusewire
from _fusewire_command import saved_model
from _fusewire_command.inputs import make_arguments
from _fusewire_command.progress import progress


def run(options: argparse.Namespace) -> None:
    model = saved_model.load(options)
    arguments = make_arguments(model, options.inputs, saved_model.device_of(options))
    with progress("Compiling"), saved_model.calling(options.inputs):
        explanation = fusewire.explain(model, *arguments)
    print(explanation)
    if options.code:
        print(f"\n{explanation.code()}")
