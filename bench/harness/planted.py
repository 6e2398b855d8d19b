"""Checks that speed does not come from blindness.

A workload plants a race when built with PLANTED defined (in Rust, `--cfg planted`), and ends a
line with `// RACE` wherever one side of that race is. The other side may be anywhere.
"""

import sys
from pathlib import Path

from .building import Failure, Variant
from .running import Finding, run
from .suite import Suite, Workload
from .tables import markdown

SCHEDULERS = {"unsnarl": "fair", "unsnarl-parallel": "parallel"}
RACES = ("data-race", "use-after-free")


def marked_lines(workload: Workload) -> set[tuple[str, int]]:
    if workload.source is None:
        return set()
    lines = enumerate(workload.source.read_text().splitlines(), 1)
    return {(workload.source.name, number) for number, line in lines if line.endswith("// RACE")}


def places(finding: Finding) -> list[tuple[str, int]]:
    """The source lines on the stacks of a finding's two accesses."""
    frames = (frame for event in finding["events"][:2] for frame in event.get("stack", []))
    return [(Path(frame["file"]).name, frame.get("line", 0)) for frame in frames if frame.get("file")]


def judge(findings: list[Finding], planted: set[tuple[str, int]]) -> None:
    """Fail unless the findings are the planted race, and nothing else."""
    if planted and not findings:
        raise Failure("missed")
    stray = [f for f in findings if f["kind"] not in RACES or planted.isdisjoint(places(f))]
    for finding in stray:
        print(finding["kind"], *(f"{file}:{line}" for file, line in places(finding)), file=sys.stderr)
    if stray:
        raise Failure(f"{len(stray)} of {len(findings)} findings not planted")


def check_all(
    suite: Suite, workloads: list[Workload], prefixes: dict[str, list[str]], runs: int, timeout: int
) -> bool:
    """Print a table of verdicts, and return whether every run of every build gave the right one."""
    cases = {
        f"{variant.name.lower()}, {scheduler}": (variant, tool)
        for variant in (Variant.CLEAN, Variant.PLANTED)
        for tool, scheduler in SCHEDULERS.items()
    }
    lines, passed = [["workload", *cases]], True
    for workload in workloads:
        lines.append([workload.name])
        for case, (variant, tool) in cases.items():
            planted = marked_lines(workload) if variant is Variant.PLANTED else set()
            try:
                if variant is Variant.PLANTED and not planted:
                    raise Failure("no line is marked")
                command = prefixes[tool] + suite.command(workload, variant)
                for _ in range(runs):
                    judge(run(tool, command, timeout).findings, planted)
                verdict = "found" if planted else "silent"
            except Failure as failure:
                verdict, passed = f"FAILED ({failure})", False
            print(f"{workload.name}, {case}: {verdict}", file=sys.stderr)
            lines[-1].append(verdict)
    print(markdown("Planted races", lines))
    return passed
