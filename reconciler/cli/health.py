"""`lockstep health`: judges saved objects, with no cluster."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from reconciler.model.errors import LockstepError

if TYPE_CHECKING:
    from reconciler.model.objects import Obj


class _Row(NamedTuple):
    file: str
    kind: str
    name: str
    status: str  # empty if there is no check
    rule: str
    message: str


def health(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="YAML or JSON; - is standard input.")],
    health_scripts: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Lua scripts, as DIR/<group>/<Kind>/health.lua.")
    ] = None,
    output: Annotated[Literal["table", "json"], typer.Option("--output", "-o")] = "table",
) -> None:
    """Judge saved objects, as from `kubectl get -o yaml`."""
    import anyio

    rows = anyio.run(_assess, [(file, obj) for file in files for obj in _objects_in(file)], health_scripts)
    if output == "json":
        print(json.dumps([row._asdict() for row in rows], indent=2))
    else:
        _print_table(rows)


def _objects_in(file: str) -> list[Obj]:
    from reconciler.sources.yamlread import read_documents

    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise LockstepError(f"cannot read {file}: {error.strerror}") from None
    return [obj for value, line in read_documents(data, file) for obj in _unpacked(value, f"{file}:{line}", {})]


def _unpacked(value: Any, place: str, implied: Obj) -> Iterator[Obj]:
    """The API leaves the kind out of the items of a typed list such as PodList, so there it is `implied`."""
    from reconciler.model.objects import text

    if isinstance(value, list):
        for item in value:
            yield from _unpacked(item, place, implied)
        return
    obj = implied | value if isinstance(value, dict) else {}
    kind, api_version = text(obj, "kind"), text(obj, "apiVersion")
    if kind.endswith("List") and "items" in obj:
        item_type = {"apiVersion": api_version, "kind": kind.removesuffix("List")}
        yield from _unpacked(obj["items"] or [], place, item_type)
    elif kind and api_version:
        yield obj
    else:
        raise LockstepError(f"{place}: not a Kubernetes object: it needs an apiVersion and a kind")


async def _assess(objects: list[tuple[str, Obj]], scripts: Path | None) -> list[_Row]:
    from reconciler.cluster.health import HealthChecker
    from reconciler.health.crd import UNKNOWN_SCHEMA, StatusSchema
    from reconciler.model.objects import CRD, GroupKind, kind_of, split_api_version, text

    crds = {
        GroupKind(text(crd, "spec", "group"), text(crd, "spec", "names", "kind")): crd
        for _, crd in objects
        if kind_of(crd) == CRD
    }
    rows = []
    async with HealthChecker(scripts) as checker:
        for file, obj in objects:
            crd, version = crds.get(kind_of(obj)), split_api_version(obj["apiVersion"])[1]
            found = await checker.assess(obj, StatusSchema.of(crd, version) if crd else UNKNOWN_SCHEMA)
            status, message = found.health or ("", "No health check applies")
            rows.append(_Row(file, obj["kind"], text(obj, "metadata", "name"), str(status), found.rule, message))
    return rows


def _print_table(rows: list[_Row]) -> None:
    header = [name.upper() for name in _Row._fields]
    lines = [
        header,
        *(
            [" ".join(cell.split()) for cell in row._replace(status=row.status or "-", rule=row.rule or "-")]
            for row in rows
        ),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
