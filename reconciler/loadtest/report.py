"""The table, the JSON and the plot of a run, and the machine that they name."""

import json
import os
import platform
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple
from datetime import UTC, datetime
from pathlib import Path

from reconciler import installed_version
from reconciler.loadtest.catalogue import SCENARIOS, Side
from reconciler.loadtest.errors import LoadTestError
from reconciler.loadtest.results import Ending, Results, Spread, number
from reconciler.loadtest.targets import judge
from reconciler.model.objects import Obj
from reconciler.sandbox.binaries import Binaries

_COLOURS = {Side.LOCKSTEP: "#0072b2", Side.FLOOR: "#999999", Side.PEER: "#d55e00", Side.TUNED: "#e69f00"}
_WIDTH, _MARGIN, _BARS_FROM, _BARS_WIDTH, _ROW = 760, 16, 110, 540, 20


def write(folder: Path, results: Results, machine: Mapping[str, str]) -> None:
    """Each file is swapped in whole, so a run that is cut short leaves what it had."""
    files = {
        "results.md": table(results, machine),
        "results.json": json.dumps(_document(results, machine), indent=1) + "\n",
        "results.svg": _plot(results),
    }
    for name, text in files.items():
        draft = folder / f".{name}"
        draft.write_text(text)
        draft.replace(folder / name)


def _document(results: Results, machine: Mapping[str, str]) -> Obj:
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


def _plot(results: Results) -> str:
    """An SVG with one panel of bars for each scenario. Every panel has its own linear scale, from zero."""
    shapes, top = [], _MARGIN
    for scenario in SCENARIOS:
        if not (scenario.headline and (sides := results.sides(scenario.name))):
            continue
        spreads = {side: results.spread(scenario.name, side, scenario.headline) for side in sides}
        scale = _BARS_WIDTH / (max((spread.high for spread in spreads.values() if spread), default=0) or 1)
        shapes.append(_text(_MARGIN, top, f"{scenario.name}: {scenario.headline}", ' font-weight="bold"'))
        for side, spread in spreads.items():
            top += _ROW
            shapes.append(_text(_MARGIN, top, side))
            if spread is None:
                shapes.append(_text(_BARS_FROM, top, results.of(scenario.name, side)[0].ending))
                continue
            low, high = _BARS_FROM + spread.low * scale, _BARS_FROM + spread.high * scale
            shapes += [
                f'<rect x="{_BARS_FROM}" y="{top}" width="{spread.median * scale:.1f}" height="14" '
                f'fill="{_COLOURS[side]}"/>',
                f'<path d="M{low:.1f} {top + 7}H{high:.1f}" stroke="#000"/>',
                _text(high + 6, top, number(spread.median)),
            ]
        top += 2 * _ROW
    shapes.append(_text(_MARGIN, top, "Shorter is better. A bar is the median over repeats, a line their range."))
    head = f'width="{_WIDTH}" height="{top + 2 * _MARGIN}" font-family="sans-serif" font-size="13"'
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', background, *shapes, "</svg>\n"])


def _text(left: float, top: float, words: str, attributes: str = "") -> str:
    return f'<text x="{left:.1f}" y="{top + 12}"{attributes}>{words}</text>'


def describe_machine(binaries: Binaries, peer: Path | None) -> dict[str, str]:
    """The hardware and the versions that a run's figures belong to."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = {
        "Lockstep": installed_version(),
        "Python": platform.python_version(),
        "Helm": _version(binaries.helm, "version", "--short"),
        "Kustomize": _version(binaries.kustomize, "version"),
        "Git": _version("git", "version"),
        "Redis": _version(binaries.redis_server, "--version"),
    } | ({"Argo CD": _version(peer, "version", "--client", "--short")} if peer else {})
    cores = len(os.sched_getaffinity(0))
    return {
        "started": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, at a load average of {os.getloadavg()[0]:.2f}",
        "hardware": f"{cores} x {model[1] if model else platform.machine()}, {memory:.0f} GiB",
        "system": f"{platform.system()} {platform.release()}",
        "versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }


def _version(program: str | Path, *arguments: str) -> str:
    environment = os.environ | {"ARGOCD_BINARY_NAME": "argocd", "KUBECONFIG": os.devnull}
    try:
        done = subprocess.run([program, *arguments], capture_output=True, env=environment, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise LoadTestError(f"cannot get the version of {program}: {error}") from None
    found = re.search(rb"\d+\.\d+\.\d+", done.stdout)
    return found[0].decode() if found else "of an unknown version"
