"""Prints the benchmark's tables."""

import statistics
from collections.abc import Iterable, Sequence

from benchmark.bandwidth import COMPUTE_BOUND
from benchmark.engines import VARIANTS
from benchmark.measurement import Measurement

Table = dict[str, Measurement]  # By workload.


def print_heading(title: str, engines: Sequence[str], with_kernels: bool = True) -> None:
    print()
    _print_row(
        f"{title} (µs)", engines, "kernels" if with_kernels and "fusewire" in engines else ""
    )


def print_measurement(workload: str, measurement: Measurement) -> None:
    note = str(measurement.kernel_launches) if "fusewire" in measurement.seconds else ""
    if measurement.refused:
        note += f", and ATen ran {', '.join(measurement.refused)}"
    print_times(workload, measurement.seconds, note)


def print_times(label: str, seconds: dict[str, float], note: str = "") -> None:
    _print_row(label, (f"{value * 1e6:,.1f}" for value in seconds.values()), note)


def print_summary(table: Table, engines: Sequence[str]) -> None:
    means = [statistics.geometric_mean(m.seconds[name] for m in table.values()) for name in engines]
    _print_row("geometric mean", (f"{seconds * 1e6:,.1f}" for seconds in means))
    cold = {name: _median_cold_start(table, name) for name in engines}
    _print_row("cold start (ms, median)", (f"{s * 1e3:,.1f}" if s else "-" for s in cold.values()))
    if "fusewire" not in engines:
        return
    for peers in (["eager"], ["stock"], ["inductor"], ["stock", "inductor"]):
        if set(peers) <= set(engines):
            _print_speed_up(table, "fusewire", peers)
    for variant in VARIANTS.keys() & engines:
        _print_speed_up(table, variant, ["fusewire"])
        if peers := [peer for peer in ("stock", "inductor") if peer in engines]:
            _print_speed_up(table, variant, peers)
    theirs, ours = cold.get("inductor"), cold["fusewire"]
    if theirs and ours:
        print(f"  cold start against inductor: {theirs / ours:.1f}x shorter")


def print_cold_starts(by_model: dict[str, dict[str, float]], engines: Sequence[str]) -> None:
    """Those through torch.compile include Dynamo and AOTAutograd."""
    print()
    _print_row("cold start (s)", engines)
    for model, seconds in by_model.items():
        _print_row(model, (f"{seconds.get(engine, float('nan')):.2f}" for engine in engines))


def print_bandwidths(table: Table, engines: Sequence[str], copy_rate: float) -> None:
    """As shares of a copy's, for the workloads that memory bounds."""
    shares = {
        workload: [m.least_bytes / m.seconds[name] / copy_rate for name in engines]
        for workload, m in table.items()
        if workload not in COMPUTE_BOUND
    }
    if not shares:
        return
    columns = zip(*shares.values(), strict=True)
    shares["geometric mean"] = [statistics.geometric_mean(column) for column in columns]
    print()
    _print_row(f"of a copy's {copy_rate / 1e9:,.1f} GB/s", engines)
    for label, row in shares.items():
        _print_row(label, (f"{share:.0%}" for share in row))


def _median_cold_start(table: Table, engine: str) -> float | None:
    """The median, so that what a process does only once drops out."""
    starts = [m.cold_seconds[engine] for m in table.values() if engine in m.cold_seconds]
    return statistics.median(starts) if starts else None


def _print_speed_up(table: Table, engine: str, peers: Sequence[str]) -> None:
    ratios = {
        workload: min(m.seconds[peer] for peer in peers) / m.seconds[engine]
        for workload, m in table.items()
    }
    rival = peers[0] if len(peers) == 1 else f"the better of {' and '.join(peers)} on each"
    print_speed_ups(rival, ratios, "" if engine == "fusewire" else f"{engine} ")


def print_speed_ups(rival: str, ratios: dict[str, float], subject: str = "") -> None:
    worst = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    print(f"  {subject}against {rival}: {mean:.2f}x, at worst {ratios[worst]:.2f}x ({worst})")


def _print_row(label: str, cells: Iterable[str], note: str = "") -> None:
    print(f"{label:<26}{''.join(f'{cell:>11}' for cell in cells)}  {note}".rstrip(), flush=True)
