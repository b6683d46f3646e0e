"""Apps, trees, histories and explanations, as text."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest

from reconciler.cli.terminal import Span, Styled, Terminal, age, heading, short, status
from reconciler.explain import results
from reconciler.model.application import IN_CLUSTER_NAME, IN_CLUSTER_SERVER
from reconciler.model.application_set import PREFIX
from reconciler.model.conditions import ConditionType
from reconciler.model.objects import is_custom

_NONE = "-"
_SHOWN_OTHERWISE = (ConditionType.PRUNE_HELD, ConditionType.PAUSED)
_HEALTHY = {True: Styled("yes", "green"), False: Styled("no", "red"), None: Styled("unknown", "dim")}
_SEVERITIES = {"error": Styled("✗ ", "red"), "warning": Styled("! ", "yellow"), "info": Styled("· ", "blue")}
_TIMESTAMP = re.compile(r"\b(since|at) (\d{4}-\d\d-\d\dT[\d:]{8}Z)")


def list_heading(*, wide: bool, namespaces: bool, sets: bool = False) -> list[Span]:
    more = ("PROJECT", "AUTO-SYNC", "CLUSTER", "SOURCE") if wide else ()
    names = ("NAME", "SYNC", "HEALTH", "OPERATION", "REVISION", "DESTINATION", *["SET"] * sets, *more, "NOTES")
    return heading(*["NAMESPACE"] * namespaces, *names)


def list_row(app: results.AppSummary, *, wide: bool, namespaces: bool, sets: bool = False) -> list[Span]:
    sources = ",".join(_source(source) for source in app.sources)
    more = (app.project, _policy(app), _cluster(app), sources or _NONE) if wide else ()
    kinds = dict.fromkeys(each.type for each in app.conditions if each.type not in _SHOWN_OTHERWISE)
    notes = [*["Deleting"] * app.deleting, *["Paused"] * bool(app.pause), *kinds]
    return [
        *[app.namespace] * namespaces,
        app.name,
        status(app.sync),
        status(app.health),
        status("Held" if app.awaiting_approval else app.operation or _NONE),
        _revisions(app.sources),
        app.destination_namespace or _NONE,
        *[app.application_set or _NONE] * sets,
        *more,
        Styled(",".join(notes), "red" if any(kind.endswith("Error") for kind in kinds) else "yellow"),
    ]


def show_sets(out: Terminal, sets: Sequence[results.SetSummary], *, namespaces: bool) -> None:
    rows = [heading(*["NAMESPACE"] * namespaces, "NAME", "STATE", "APPS", "SYNCED", "HEALTHY", "GENERATORS", "NOTES")]
    for each in sets:
        held = "deletions are held" * bool(each.awaiting_approval)
        unreported = "no controller has reported on it" * (each.state == "Unknown")
        notes = filter(None, ("being deleted" * each.deleting, held, each.error, each.rollout, unreported))
        counts = map(str, (each.apps, each.synced, each.healthy))
        said = Styled("; ".join(notes), "red" if each.error else "yellow")
        row: list[Span] = [PREFIX + each.name, status(each.state), *counts, ",".join(each.generators) or _NONE, said]
        rows.append([*[each.namespace] * namespaces, *row])
    out.table(rows, fit=True)


def _revisions(sources: Sequence[results.SourceSummary]) -> str:
    return ",".join(dict.fromkeys(short(source.revision) for source in sources if source.revision)) or _NONE


def _source(source: results.SourceSummary) -> str:
    part = source.chart or source.path
    return f"{source.repo_url}{f'//{part}' if part.strip('.') else ''}@{source.target_revision or 'HEAD'}"


def _cluster(app: results.AppSummary) -> str:
    return IN_CLUSTER_NAME if app.cluster == IN_CLUSTER_SERVER else app.cluster or _NONE


def _policy(app: results.AppSummary) -> str:
    state = "paused" if app.pause else "on"
    return ",".join([state, *["prune"] * app.auto_prune, *["selfHeal"] * app.self_heal]) if app.auto_sync else "off"


def _field(out: Terminal, name: str, *spans: Span) -> None:
    out.line(Styled(f"{name:13}", "dim"), *spans)


def show_set(out: Terminal, appset: results.SetSummary) -> None:
    field = partial(_field, out)
    field("Name", Styled(PREFIX + appset.name, "bold"), Styled("  being deleted" * appset.deleting, "yellow"))
    field("Project", appset.project)
    field("Generators", ", ".join(appset.generators) or _NONE)
    field("State", status(appset.state))
    field("Apps", f"{appset.apps}, of which {appset.synced} Synced and {appset.healthy} Healthy")
    _show_conditions(out, appset.conditions)


def show_app(out: Terminal, app: results.AppSummary, operation: results.Timeline | None) -> None:
    field = partial(_field, out)
    field("Name", Styled(app.name, "bold"), Styled("  being deleted" * app.deleting, "yellow"))
    field("Project", app.project)
    if app.application_set:
        field("Set", PREFIX + app.application_set)
    for source in app.sources:
        field("Source", _source(source))
    field("Destination", f"{app.destination_namespace or _NONE} on {_cluster(app)}")
    field("Auto-sync", _policy(app))
    field("Sync", status(app.sync), f" ({_revisions(app.sources)})" * (_revisions(app.sources) != _NONE))
    field("Health", status(app.health))
    if operation:
        when = f", {age(operation.finished_at)} ago" if operation.finished_at else ""
        when = when or (f" for {age(operation.started_at)}" if operation.started_at else "")
        by = f", by {operation.initiated_by}" if operation.initiated_by else ""
        phase = status("Held" if operation.held else operation.phase)
        field("Operation", phase, " (dry run)" * operation.dry_run, when, by)
        if operation.message and operation.phase != "Succeeded" and not operation.held:
            out.paragraph(operation.message, " " * 13)
    _show_conditions(out, app.conditions)


def _show_conditions(out: Terminal, conditions: Sequence[results.AppCondition]) -> None:
    for condition in conditions:
        out.line()
        colour = "red" if "Error" in condition.type else "yellow"
        out.line(Styled(condition.type, colour))
        out.paragraph(condition.message, "  ")


def show_tree(out: Terminal, nodes: Sequence[results.Node], destination: str, *, wide: bool) -> None:
    def rows(node: results.Node, branch: str, stem: str) -> Iterator[list[Span]]:
        ref, is_own = node.ref, not branch
        name = ref.name if ref.namespace in ("", destination) or not is_own else f"{ref.namespace}/{ref.name}"
        message = _health_message(node)
        state = node.app or node
        details = (*["to be pruned"] * node.requires_pruning, node.info, message)
        more = (str(node.wave) if is_own else "", age(node.created_at), ",".join(node.images)) if wide else ()
        sync = Styled("hook", "dim") if node.hook else status(state.sync)
        yield [f"{branch}{ref.kind}/{name}", sync, status(state.health), *more, "; ".join(filter(None, details))]
        for child in node.children:
            is_last = child is node.children[-1]
            yield from rows(child, stem + ("└─ " if is_last else "├─ "), stem + ("   " if is_last else "│  "))

    head = heading("RESOURCE", "SYNC", "HEALTH", *(("WAVE", "AGE", "IMAGES") if wide else ()), "DETAILS")
    out.table([head, *(row for node in nodes for row in rows(node, "", ""))], fit=not wide)


def _health_message(node: results.Node) -> str:
    """That of a custom resource names the rule that judged it."""
    if app := node.app:
        differs = ["its spec differs from the parent's source"] * (
            node.sync == "OutOfSync" and not node.requires_pruning
        )
        return "; ".join(filter(None, (app.failure or app.health_message, *differs)))
    if is_custom(node.ref.key.group_kind):
        return node.message if node.health else "no health check"
    return "" if node.health == "Healthy" else node.message


def show_events(out: Terminal, events: Sequence[results.Event]) -> None:
    rows: list[list[Span]] = [
        [age(each.last_seen), status(each.type), each.reason, f"{each.ref.kind}/{each.ref.name}", each.message]
        for each in reversed(events)
    ]
    out.table([heading("LAST SEEN", "TYPE", "REASON", "OBJECT", "MESSAGE"), *rows])


def show_history(out: Terminal, entries: Sequence[results.HistoryEntry], *, wide: bool) -> None:
    rows: list[list[Span]] = [
        heading("ID", "DEPLOYED", "AGE", "REVISION", "BY", "HEALTHY", *["SOURCE"] * wide, "DETAILS")
    ]
    for entry in entries:
        revisions = ",".join(source.revision for source in entry.sources) if wide else _revisions(entry.sources)
        row = [str(entry.id), entry.deployed_at, age(entry.deployed_at), revisions, entry.initiated_by or _NONE]
        healthy = "not yet" if entry is entries[0] and entry.became_healthy is False else _HEALTHY[entry.became_healthy]
        changes = f"changed {', '.join(entry.changes)}" if entry.changes else ""
        details = filter(None, ("rollback" * bool(entry.rollback), changes, *dict.fromkeys(entry.subjects)))
        rows.append([*row, healthy, *[",".join(map(_source, entry.sources))] * wide, "; ".join(details)])
    out.table(rows, fit=not wide)


def show_explanation(out: Terminal, explanation: results.Explanation) -> None:
    out.paragraph(explanation.headline, style="bold")
    for finding, following in zip_longest(explanation.findings, explanation.findings[1:]):
        out.line()
        out.paragraph(_with_ages(finding.summary), _SEVERITIES[finding.severity])
        for detail in finding.details:
            out.paragraph(_with_ages(detail), "  - ")
        for log in finding.logs:
            out.line(f"  Last lines of {log.container}:")
            out.log(log.lines, "  | ")
        if finding.next_step not in ("", following and following.next_step):
            out.paragraph(finding.next_step, Styled("  Next: ", "green"))


def _with_ages(text: str) -> str:
    def with_age(found: re.Match[str]) -> str:
        ago = age(found[2])
        return found[0] if ago in ("", "0s") else f"{found[0]} ({ago} ago)"

    return _TIMESTAMP.sub(with_age, text)


def show_hold(out: Terminal, hold: results.Hold, deletions: Sequence[results.HeldDeletion], *, keep: bool) -> None:
    """A reason that they all share stands once, at the top."""
    common = set.intersection(*(set(each.reasons) for each in hold.deletions)) if len(hold.deletions) > 1 else set()
    rows: list[list[Span]] = []
    for each in deletions:
        own = [reason for reason in each.reasons if reason not in common or reason not in hold.reason]
        remarks = ["to be created anew", *own] if each.cause == "Recreate" else own
        rows.append([Styled(f"  {each.ref.key}", "red"), "; ".join(remarks)])
        rows += [[f"    with {taken.ref.key}", "; ".join(taken.reasons)] for taken in each.takes]
    out.paragraph(hold.reason)
    out.line()
    out.line(Styled("To be kept:" if keep else "It would delete:", "bold"))
    out.table(rows)
    if hold.unlisted:
        out.line(f"{hold.unlisted} more objects are held. They are listed once these have an answer.")
    out.line()
