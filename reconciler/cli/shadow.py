"""`lockstep run --shadow`."""

from dataclasses import replace

import msgspec
import typer

from reconciler.cli.serve import serve
from reconciler.control.config import Config
from reconciler.control.service import Service
from reconciler.control.shadow.examiner import Shadow
from reconciler.control.shadow.report import AppReport, Report
from reconciler.control.shadow.rounds import full_report, keep_auditing, log_report


def run_shadow(config: Config, address: tuple[str, int] | None, *, once: bool, output: str) -> None:
    if once:
        report = _report(config, address)
        print(_as_json(report, indent=2) if output == "json" else "\n".join(report.lines()))
        raise typer.Exit(report.exit_code)

    def tell(report: AppReport) -> None:
        log_report(report)
        if output == "json":
            print(_as_json(report, indent=0), flush=True)

    serve(replace(config, shadow=Shadow(tell)), address, keep_auditing)


def _report(config: Config, address: tuple[str, int] | None) -> Report:
    shadow, reports = Shadow(), []

    async def until(service: Service) -> None:
        reports.append(await full_report(service, shadow))

    serve(replace(config, shadow=shadow), address or ("127.0.0.1", 0), until)
    if not reports:
        raise typer.Abort  # by a signal, which must not pass for agreement
    return reports[0]


def _as_json(report: Report | AppReport, indent: int) -> str:
    return msgspec.json.format(msgspec.json.encode(report), indent=indent).decode()
