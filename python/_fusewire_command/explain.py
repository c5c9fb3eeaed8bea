"""`fusewire explain`."""

import argparse

import fusewire
from _fusewire_command import saved_model
from _fusewire_command.inputs import make_arguments
from _fusewire_command.progress import progress


def run(options: argparse.Namespace) -> None:
    saved_model.set_up(options)
    model = saved_model.load(options)
    arguments = make_arguments(model, options.inputs, saved_model.device_of(options))
    with progress("Compiling"), saved_model.calling(model, options.inputs, options):
        explanation = fusewire.explain(model, *arguments)
    print(explanation.details() if options.details else explanation)
    if options.code:
        with progress("Listing the kernels"):
            code = explanation.code()
        print(f"\n{code}")
