"""Hunts for random programs that lose time or memory, or keep compiling, and shrinks them."""

import logging
import os
import random
import statistics
import textwrap
import warnings
from collections.abc import Sequence

from benchmark.hunt.drawing import draw_program
from benchmark.hunt.program import Program
from benchmark.hunt.trial import FRONT_ENDS, SLOWEST_ALLOWED, NoPeer, Result, try_program
from fusewire import _testing

_SHARE_WITH_CHANGING_SIZES = 0.25


def run(seeds: Sequence[int], device: str, shrinks: bool) -> bool:
    """Returns whether it found nothing."""
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)  # Tracing logs each program that it cannot take.
    os.environ["FUSEWIRE_FALLBACK"] = "never"  # An internal failure is a finding.
    _testing.read_environment()
    speed_ups: dict[str, list[float]] = {name: [] for name in FRONT_ENDS}
    found = []
    for seed in seeds:
        chooser = random.Random(seed)
        front_end = chooser.choice(list(FRONT_ENDS))
        program = draw_program(chooser, device, chooser.random() < _SHARE_WITH_CHANGING_SIZES)
        try:
            result = _confirmed(program, front_end)
        except NoPeer:
            continue
        except Exception as error:
            found.append(seed)
            print(f"\nSeed {seed}, {front_end}: {error!r}\n{textwrap.indent(str(program), '  ')}")
            continue
        speed_ups[front_end].append(result.speed_up)
        if result.findings:
            found.append(seed)
            if shrinks:
                program, result = _shrunk(program, front_end, result)
            _print_finding(seed, program, front_end, result)
    _print_summary(speed_ups, len(seeds))
    print(f"Seeds with findings: {', '.join(map(str, found)) or 'none'}")
    return not found


def _confirmed(program: Program, front_end: str) -> Result:
    """A short race can be unlucky, so a loss must happen twice."""
    result = try_program(program, front_end)
    if "slow" in result.findings:
        return max(result, try_program(program, front_end), key=lambda each: each.speed_up)
    return result


def _shrunk(program: Program, front_end: str, result: Result) -> tuple[Program, Result]:
    """Drops statements from the end and then from the start, while the finding stays."""
    for first, last in (0, 1), (1, 0):
        while (length := len(program.statements)) > 1:
            part = program.part(first, length - last)
            try:
                smaller = try_program(part, front_end)
            except NoPeer:
                break
            if not smaller.findings.keys() & result.findings.keys():
                break
            program, result = part, smaller
    return program, result


def _print_finding(seed: int, program: Program, front_end: str, result: Result) -> None:
    sizes = "changing" if len(program.calls) > 1 else "fixed"
    times = ", ".join(f"{name} {seconds * 1e6:,.1f}" for name, seconds in result.seconds.items())
    print(f"\nSeed {seed}, {front_end}, {sizes} sizes: {'; '.join(result.findings.values())}")
    print(textwrap.indent(f"{times} µs\n{program}", "  "), flush=True)


def _print_summary(speed_ups: dict[str, list[float]], drawn: int) -> None:
    everything = [each for ratios in speed_ups.values() for each in ratios]
    print(f"\nStock PyTorch's front end ran {len(everything)} of {drawn} programs.")
    for name, ratios in (speed_ups | {"all": everything}).items():
        if ratios:
            losses = sum(ratio < SLOWEST_ALLOWED for ratio in ratios)
            print(
                f"  {name}: {statistics.geometric_mean(ratios):.2f}x, at worst {min(ratios):.2f}x, "
                f"with {losses} of {len(ratios)} below {SLOWEST_ALLOWED}x"
            )
