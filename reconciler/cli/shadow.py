"""`lockstep run --shadow`."""

from dataclasses import replace
from functools import partial

import msgspec
import typer

from reconciler.cli.serve import serve
from reconciler.explain.shadow.reconciler import Shadow
from reconciler.explain.shadow.report import AppReport, Report
from reconciler.explain.shadow.rounds import full_report, keep_reporting, log_report
from reconciler.manager.config import Config
from reconciler.manager.manager import Manager


def run_shadow(config: Config, address: tuple[str, int] | None, *, once: bool, output: str) -> None:
    if once:
        report = _report(config, address)
        print(_as_json(report, indent=2) if output == "json" else "\n".join(report.lines()))
        raise typer.Exit(report.exit_code)

    def tell(report: AppReport) -> None:
        log_report(report)
        if output == "json":
            print(_as_json(report, indent=0), flush=True)

    shadow = Shadow(tell)
    serve(replace(config, shadow=shadow), address, partial(keep_reporting, shadow))


def _report(config: Config, address: tuple[str, int] | None) -> Report:
    shadow, reports = Shadow(), []

    async def until(manager: Manager) -> None:
        reports.append(await full_report(manager, shadow))

    serve(replace(config, shadow=shadow), address or ("127.0.0.1", 0), until)
    if not reports:
        raise typer.Abort  # by a signal, which must not pass for agreement
    return reports[0]


def _as_json(report: Report | AppReport, indent: int) -> str:
    return msgspec.json.format(msgspec.json.encode(report), indent=indent).decode()
