"""The `fusewire` command.

It stands outside the package so that `--help` needs no import of torch, and so that `doctor` runs
even if the package does not load.
"""

import argparse
import importlib
import io
import os
import re
import sys
import warnings

_INPUT_HELP = """\
An INPUT stands for one argument of the model:
  1x3x224x224      a random float32 tensor
  8x128:int64      another dtype; integers are 0 or 1, and scalar:int64 has no dimensions
  30x3:grad        one that needs a gradient, which implies --gradients
  0.5, true, none  a number, a flag, a string or None, where the model takes one
  [4, 8]           a tensor of that shape, or a list where the model takes one
  @batch.pt        what torch.save wrote there; a tuple gives several arguments

A .pt2 file takes its flattened inputs, and without any its own example inputs.

examples: fusewire %(command)s resnet.pt2
          fusewire %(command)s resnet.pt 1x3x224x224"""

_NEGATIVE_NUMBER = re.compile(r"-(\.?\d|inf)", re.IGNORECASE)
_MOST_THREADS = 4096


class CommandError(Exception):
    """Ends the command with a message that names the cause."""


def main() -> None:
    options = _parse_options()
    warnings.filterwarnings("ignore", message=r".*torch\.jit.* is (deprecated|not supported)")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        importlib.import_module(f"{__name__}.{options.command}").run(options)
        sys.stdout.flush()
    except (CommandError, ImportError) as error:
        sys.exit(f"fusewire {options.command}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As from `head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _count(word: str) -> int:
    if not word.isdecimal() or not 1 <= int(word) <= _MOST_THREADS:
        raise argparse.ArgumentTypeError(f"{word!r} is no number from 1 to {_MOST_THREADS}")
    return int(word)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="fusewire", description="A fusion compiler for PyTorch.", allow_abbrev=False
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, epilogue: str = "") -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=epilogue,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def add_model_command(name: str, summary: str) -> argparse.ArgumentParser:
        command = add_command(name, summary, _INPUT_HELP % {"command": name})
        command.add_argument(
            "model", metavar="MODEL", help="a file that torch.export.save or torch.jit.save wrote"
        )
        command.add_argument("inputs", metavar="INPUT", nargs="*", default=[], help="see below")
        command.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
        command.add_argument("--freeze", action="store_true", help="freeze TorchScript first")
        command.add_argument(
            "--import",
            dest="libraries",
            metavar="LIBRARY",
            action="append",
            default=[],
            help="a module, .py file or .so file that registers operators; may be repeated",
        )
        command.add_argument("--threads", type=_count, metavar="N", help="how many the CPU may use")
        command.add_argument("--gradients", action="store_true", help="keep gradients on")
        command._negative_number_matcher = _NEGATIVE_NUMBER  # Its own takes -1e-3 for an option.
        return command

    explain = add_model_command("explain", "time a model's steps, and say why ATen runs some")
    explain.add_argument("--details", action="store_true", help="print every step and reason")
    explain.add_argument("--code", action="store_true", help="print each kernel's whole code too")
    add_model_command("bench", "time a model with and without Fusewire")
    warm = add_model_command("warm", "compile a model's kernels into the disk cache")
    warm.add_argument(
        "--also",
        metavar="INPUT",
        nargs="+",
        action="append",
        default=[],
        help="the inputs of another call; may be repeated",
    )
    cache = add_command("cache", "show or clear the disk cache")
    cache.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    add_command("doctor", "check the installation")

    # Only a command's own parser can take options between the model and its inputs.
    name, *words = sys.argv[1:] or [""]
    if name not in commands.choices:
        return parser.parse_args()
    return commands.choices[name].parse_intermixed_args(words, argparse.Namespace(command=name))
