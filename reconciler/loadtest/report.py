"""The table, the JSON and the plot of a run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple
from pathlib import Path

from reconciler.loadtest.catalogue import Side
from reconciler.loadtest.plot import plot
from reconciler.loadtest.results import Ending, Results, Spread, number
from reconciler.loadtest.targets import judge
from reconciler.model.objects import Obj


def write(folder: Path, results: Results, machine: Mapping[str, str]) -> None:
    """Each file is swapped in whole, so a run that is cut short leaves what it had."""
    files = {
        "results.md": table(results, machine),
        "results.json": json.dumps(document(results, machine), indent=1) + "\n",
        "results.svg": plot(results),
    }
    for name, text in files.items():
        draft = folder / f".{name}"
        draft.write_text(text)
        draft.replace(folder / name)


def document(results: Results, machine: Mapping[str, str]) -> Obj:
    summary = [
        {"scenario": scenario, "side": side, "figure": figure, **spread._asdict()}
        | {"over_lockstep": results.ratio(scenario, side, figure)}
        for scenario in results.scenarios()
        for side in results.sides(scenario)
        for figure in results.figures(scenario)
        if (spread := results.spread(scenario, side, figure))
    ]
    return {
        "machine": dict(machine),
        "targets": [asdict(verdict) for verdict in judge(results)],
        "summary": summary,
        "outcomes": [asdict(outcome) for outcome in results.outcomes],
    }


def table(results: Results, machine: Mapping[str, str]) -> str:
    """Markdown that also lines up in a terminal."""
    lines = ["# Load test", "", *(f"- {name}: {value}" for name, value in machine.items()), ""]
    lines += ["A figure is the median over repeats (lowest to highest). A ratio is that side over Lockstep.", ""]
    for scenario in results.scenarios():
        lines += _section(results, scenario)
    if verdicts := judge(results):
        rows = [
            [*astuple(verdict)[:3], verdict.measured, verdict.result + ("" if verdict.full_size else " (scaled down)")]
            for verdict in verdicts
        ]
        lines += ["## Targets", "", *_grid(["scenario", "figure", "target", "measured", "result"], rows)]
    return "\n".join(lines).rstrip() + "\n"


def _section(results: Results, scenario: str) -> Iterator[str]:
    outcomes, sides = results.of(scenario), results.sides(scenario)
    sizes = {name: size for outcome in outcomes for name, size in outcome.sizes.items()}
    scale = ", ".join(f"{name} {number(size)}" for name, size in sizes.items())
    yield from (f"## {scenario}" + (f" ({scale})" if scale else ""), "")
    others = [side for side in sides if side is not Side.LOCKSTEP and Side.LOCKSTEP in sides]
    rows = [
        [
            figure,
            *(_cell(results.spread(scenario, side, figure)) for side in sides),
            *("" if (ratio := results.ratio(scenario, side, figure)) is None else number(ratio) for side in others),
        ]
        for figure in results.figures(scenario)
    ]
    if rows:
        yield from _grid(["figure", *sides, *(f"{side} ratio" for side in others)], rows)
    remarks = [
        f"- {each.side}, repeat {each.repeat}{'' if each.ending is Ending.FINISHED else f', {each.ending}'}: {note}"
        for each in outcomes
        for note in each.notes
    ]
    yield from [*remarks, ""] if remarks else ()


def _cell(spread: Spread | None) -> str:
    if spread is None:
        return ""
    extent = "" if spread.low == spread.high else f" ({number(spread.low)} to {number(spread.high)})"
    return number(spread.median) + extent


def _grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return [*("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines), ""]
