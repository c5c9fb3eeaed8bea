"""Adds up the findings of a run."""

import collections

_REASONS_SHOWN = 3


class Summary:
    def __init__(self, task_count):
        self._task_count = task_count
        self._findings = []

    def add(self, findings):
        self._findings.append(findings)

    @property
    def difference_count(self):
        return sum(len(findings.differences) for findings in self._findings)

    @property
    def is_complete(self):
        return len(self._findings) == self._task_count

    def progress(self):
        done = f"{len(self._findings)} of {self._task_count} tasks"
        return f"{done}, {self.difference_count} differences"

    def entries_with_kernels(self, setup):
        return sum(coverage.runs_kernels for coverage in self._coverage(setup).values())

    def details(self):
        """The lines that say which entries fall short, and which needed an exception."""
        for setup in self._setups():
            yield f"\nOn {setup}, float32 entries with a kernel for under 90% of their samples:"
            for entry, coverage in sorted(self._coverage(setup).items()):
                if not coverage.runs_kernels and coverage.reasons:
                    yield f"  {entry}: {_shortfall(coverage)}"
        excused = collections.defaultdict(collections.Counter)
        for findings in self._findings:
            for reason, count in findings.excuses.items():
                excused[reason][findings.task.entry] += count
        for reason, entries in sorted(excused.items()):
            yield f"\n{entries.total()} calls passed only because {reason}:"
            yield "  " + ", ".join(f"{entry} {count}" for entry, count in sorted(entries.items()))

    def totals(self):
        for setup in self._setups():
            yield from self._totals_of(setup)
        yield f"\n{self.progress()}"

    def _totals_of(self, setup):
        findings = [each for each in self._findings if each.task.setup == setup]
        coverage = self._coverage(setup).values()
        with_kernels = [each for each in coverage if each.runs_kernels]
        figures = {
            "entries tried": len({each.task.entry for each in findings}),
            "calls compared, in which a group took part": sum(f.calls_compared for f in findings),
            "  of which eager raises for": sum(each.exceptions_compared for each in findings),
            "entries that run kernels for 90% of their float32 samples with work": len(
                with_kernels
            ),
            "  of which leave nothing to ATen": sum(each.is_wholly_fused for each in with_kernels),
            "  of which do even if empty, 0-dim and no-op samples count against them": sum(
                each.always_launches for each in with_kernels
            ),
            "the same entries with pure views and library calls": sum(
                each.runs_kernels or each.is_planned for each in coverage
            ),
            "differences": sum(len(each.differences) for each in findings),
        }
        yield f"\nOn {setup}:"
        for label, figure in figures.items():
            yield f"  {label:<72}{figure:>9,}"

    def _setups(self):
        return sorted({findings.task.setup for findings in self._findings})

    def _coverage(self, setup):
        return {
            findings.task.entry: findings.coverage
            for findings in self._findings
            if (findings.task.setup, findings.task.dtype) == (setup, "float32")
            and findings.coverage.samples
        }


def _shortfall(coverage):
    reasons = collections.Counter(coverage.reasons)
    reasons["no kernel needed"] = coverage.trivial
    reasons["views"] = coverage.views
    reasons["library calls"] = coverage.library_calls
    commonest = [f"{why} ({count})" for why, count in (+reasons).most_common(_REASONS_SHOWN)]
    return f"{coverage.launched} of {coverage.samples}; {'; '.join(commonest)}"
