"""Times one workload under several tools, holding each to the native run's output."""

import sys
from dataclasses import dataclass, field
from statistics import median

from .building import Failure, Variant
from .running import Sample, run
from .suite import TSAN_GROUPS, Suite, Workload


@dataclass
class Result:
    """All the runs of one workload under one tool."""

    samples: list[Sample] = field(default_factory=list)
    failure: str | None = None

    def median(self, measure: str) -> float:
        return float(median(getattr(sample, measure) for sample in self.samples))


Row = dict[str, Result]  # By tool.


def compare(
    suite: Suite, workload: Workload, prefixes: dict[str, list[str]], runs: int, timeout: int
) -> Row:
    """Run the tools in turn, `runs` times over, so that a drift in load touches them alike."""

    def attempt(tool: str) -> tuple[Sample, list[bytes]]:
        variant = Variant.TSAN if tool == "tsan" else Variant.CLEAN
        done = run(tool, prefixes[tool] + suite.command(workload, variant), timeout)
        return done.sample, sorted(done.output.splitlines()) if workload.unordered else [done.output]

    row = {tool: Result() for tool in prefixes if tool != "tsan" or workload.group in TSAN_GROUPS}
    try:
        _, expected = attempt("native")  # Also warms the page cache.
    except Failure as failure:
        return {tool: Result(failure=f"native: {failure}") for tool in row}
    for _ in range(runs):
        for tool in [tool for tool in row if not row[tool].failure]:
            try:
                sample, output = attempt(tool)
                if output != expected:
                    raise Failure("wrong output")
                row[tool].samples.append(sample)
                outcome = f"{sample.wall:.3f} s"
            except Failure as failure:
                row[tool] = Result(failure=(outcome := str(failure)))
            print(f"{workload.name} under {tool}: {outcome}", file=sys.stderr)
    if row["native"].failure:
        return {tool: Result(failure=f"native: {row['native'].failure}") for tool in row}
    return row
