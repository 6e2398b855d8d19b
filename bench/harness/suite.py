"""Reads a suite's workloads, and gives the command line of each."""

import inspect
import re
import shlex
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .building import LANGUAGES, Variant, build, cached, check
from .inputs import Generate

GROUPS = {
    "source": "Source workloads",
    "varied": "Source workloads of other kinds",
    "rust": "Rust (TSan does not see into the standard library)",
    "memory": "A large heap",
    "distribution": "Distribution programs",
    "start-up": "Start-up",
}
TSAN_GROUPS = ("source", "varied", "rust", "memory")


@dataclass
class Workload:
    name: str
    group: str
    stresses: str
    source: Path | None = None
    libs: list[str] = field(default_factory=list)
    command: str = ""
    unordered: bool = False


class Suite:
    def __init__(self, folder: Path, scale: int) -> None:
        self.folder, self.scale = folder, scale
        declared = tomllib.loads((folder / "programs.toml").read_text())
        self.inputs: dict[str, dict[str, Any]] = declared.get("input", {})
        self.workloads: list[Workload] = []
        for source in sorted((folder / "workloads").iterdir()):
            if source.suffix in LANGUAGES:
                lines = re.findall(r"^// bench: (.*)", source.read_text(), re.MULTILINE)
                fields = tomllib.loads("\n".join(lines))
                fields.setdefault("group", "source")
                self.workloads.append(Workload(source.stem, source=source, **fields))
        for name, fields in declared.get("program", {}).items():
            fields.setdefault("group", "distribution")
            self.workloads.append(Workload(name, **fields))

    def expand(self, template: str) -> str:
        """Replace {suite}, {scale} and the names of inputs, quoted as for a shell."""

        def value(match: re.Match[str]) -> str:
            if match[1] in self.inputs:
                return shlex.quote(str(self.input(match[1])))
            known = {"suite": shlex.quote(str(self.folder)), "scale": str(self.scale)}
            return known.get(match[1], match[0])

        return re.sub(r"\{(\w+)\}", value, template)

    def input(self, name: str) -> Path:
        spec = self.inputs[name]
        if "shell" in spec:
            script = self.expand(spec["shell"]).replace("{out}", '"$1"')
            return cached(name, script, lambda out: check(["sh", "-ec", script, "sh", str(out)]))
        kind, size = spec["kind"], spec["bytes"] * self.scale
        key = (kind, size, inspect.getsource(Generate))
        file_name = f"{name}.y4m" if kind == "video" else name
        return cached(file_name, key, lambda out: getattr(Generate(), kind)(out, size))

    def command(self, workload: Workload, variant: Variant) -> list[str]:
        if workload.source is None:
            return shlex.split(self.expand(workload.command))
        return [str(build(workload.source, workload.libs, variant)), str(self.scale)]
