"""Runs one command under one tool, and measures it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .building import BENCH, CACHE, ENVIRONMENT, Failure, build

REPORT = "findings.jsonl"
UNSNARL_MODES = {
    "unsnarl": ["--json", REPORT],
    "unsnarl-parallel": ["--sched", "parallel", "--json", REPORT],
    "unsnarl-none": ["--tool", "none", "--sched", "parallel"],
}
VALGRIND_TOOLS = {"helgrind": "helgrind", "drd": "drd", "nulgrind": "none"}
TOOLS = ["native", *UNSNARL_MODES, *VALGRIND_TOOLS, "tsan"]
FINDINGS_STATUS = 66  # From unsnarl and TSan alike.

Finding = dict[str, Any]  # A line of unsnarl's --json.


@dataclass
class Sample:
    wall: float
    cpu: float
    rss_kib: int
    findings: int


@dataclass
class Run:
    sample: Sample
    output: bytes
    findings: list[Finding]  # Only unsnarl's are kept.


def prefix(tool: str, unsnarl: str) -> list[str]:
    """What goes before the program's own command line."""
    if tool in VALGRIND_TOOLS:
        return [locate(os.environ.get("VALGRIND", "valgrind")), f"--tool={VALGRIND_TOOLS[tool]}"]
    if tool in UNSNARL_MODES:
        return [locate(unsnarl), *UNSNARL_MODES[tool], "--"]
    return []


def locate(program: str) -> str:
    path = shutil.which(program)
    if path is None:
        sys.exit(f"compare: cannot find {program}; give its path, or choose other --tools")
    return os.path.abspath(path)


def read_findings(report: Path) -> list[Finding]:
    try:
        records = [json.loads(line) for line in report.read_text().splitlines()]
    except (OSError, ValueError) as error:
        raise Failure("no readable report") from error
    return [record for record in records if record.get("type") == "finding"]


def count_findings(tool: str, log: str) -> int:
    """A peer's distinct reports, as it merges them itself."""
    if tool == "tsan":
        return log.count("WARNING: ThreadSanitizer:")
    return sum(map(int, re.findall(r"ERROR SUMMARY: \d+ errors from (\d+) contexts", log)))


def run(tool: str, command: list[str], timeout: int) -> Run:
    """Run once in an empty folder."""
    measure = build(BENCH / "measure.c", [])
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        cost_file, out_file, log_file = (Path(scratch, name) for name in ("cost", "out", "log"))
        folder = Path(scratch, "cwd")
        folder.mkdir()
        with out_file.open("wb") as stdout, log_file.open("wb") as stderr:
            subprocess.run(
                [str(measure), str(cost_file), str(timeout), *command],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=folder,
                env=ENVIRONMENT,
                check=True,
            )
        cost, log = json.loads(cost_file.read_text()), log_file.read_text(errors="replace")
        status = cost.pop("status")
        if cost.pop("timed_out"):
            raise Failure(f"over {timeout} s")
        if status not in (0, FINDINGS_STATUS):
            print(*log.splitlines()[-10:], sep="\n", file=sys.stderr)
            raise Failure(f"signal {-status}" if status < 0 else f"exit status {status}")
        reported = REPORT in UNSNARL_MODES.get(tool, [])
        records = read_findings(folder / REPORT) if reported else []
        findings = len(records) if reported else count_findings(tool, log)
        if status == FINDINGS_STATUS and findings == 0:
            raise Failure(f"exit status {status} without findings")
        return Run(Sample(**cost, findings=findings), out_file.read_bytes(), records)
