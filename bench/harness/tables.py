"""Shows timings as Markdown and as JSON."""

from dataclasses import asdict
from statistics import geometric_mean

from .timing import Row


def slowdown(rows: list[Row], tool: str) -> dict[str, float] | None:
    """Geometric means over `rows`; none if any failed, since leaving one out would flatter."""
    if any(row[tool].failure for row in rows):
        return None
    return {
        measure: geometric_mean(r[tool].median(measure) / r["native"].median(measure) for r in rows)
        for measure in ("wall", "cpu")
    }


def show_slowdown(rows: list[Row], tool: str) -> str:
    ratios = slowdown(rows, tool)
    return "{wall:.1f}× / {cpu:.1f}×".format(**ratios) if ratios else "incomplete"


def show_cell(row: Row, tool: str) -> str:
    result = row[tool]
    if result.failure:
        return f"FAILED ({result.failure})"
    memory = f"{result.median('rss_kib') / 1024:.0f} MiB"
    if tool == "native":
        return f"{result.median('wall') * 1e3:.1f} / {result.median('cpu') * 1e3:.1f} ms, {memory}"
    findings = max(sample.findings for sample in result.samples)
    return f"{show_slowdown([row], tool)}, {memory}" + (f", {findings} found" if findings else "")


def show_table(title: str, rows: dict[str, Row]) -> str:
    tools = list(next(iter(rows.values())))
    means = [show_slowdown(list(rows.values()), tool) for tool in tools[1:]]
    lines = [
        ["workload", *tools],
        *([name, *(show_cell(row, tool) for tool in tools)] for name, row in rows.items()),
        ["**geometric mean**", "", *(f"**{mean}**" for mean in means)],
    ]
    return markdown(title, lines)


def group_json(rows: dict[str, Row]) -> dict[str, object]:
    def entry(row: Row, tool: str) -> dict[str, object]:
        return {"slowdown": slowdown([row], tool)} | asdict(row[tool])

    tools = list(next(iter(rows.values())))
    return {
        "geometric_mean": {tool: slowdown(list(rows.values()), tool) for tool in tools},
        "workloads": {name: {t: entry(row, t) for t in tools} for name, row in rows.items()},
    }


def markdown(title: str, lines: list[list[str]]) -> str:
    """The first line is the heading."""
    rule = [":--", *("--:" for _ in lines[0][1:])]
    table = (f"| {' | '.join(line)} |" for line in [lines[0], rule, *lines[1:]])
    return f"\n## {title}\n\n" + "\n".join(table)
