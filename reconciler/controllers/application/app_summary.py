"""What an app's status says of its sources, and of where it deploys."""

from collections.abc import Mapping
from typing import NamedTuple

from reconciler.deletion.baseline import Baseline, differ_only_in_revision
from reconciler.model.application import Application, Sources, listed_key, revisions_within, skips_reconcile
from reconciler.model.conditions import ConditionType, messages_of
from reconciler.model.objects import APPLICATION, dig
from reconciler.model.repo_urls import repository_of


class Summary(NamedTuple):
    """What tells whether an app's status can stand for its render. Most apps of a repository have the same."""

    targets: tuple[tuple[str, str], ...]  # the repository and targetRevision of each source
    project: str
    revisions: tuple[str, ...]  # empty unless the status lists all that they render
    compared: bool  # with the present spec, whatever came of it
    failing: bool
    uses_plugin: bool

    @classmethod
    def of(cls, app: Application) -> "Summary":
        sync, compared_to = app.status.get("sync"), dig(app.status, "sync", "comparedTo")
        same_namespace = namespace_in(compared_to) == namespace_in(app.raw.get("spec"))
        compared = same_namespace and Sources.within(compared_to).same_as(app.sources)
        children = (each for each in app.listed_resources if each.get("kind") == APPLICATION.kind)
        is_whole = all(each.get("status") == "Synced" for each in children)
        is_whole = is_whole and not messages_of(app.status, ConditionType.TRUNCATED)
        return cls(
            tuple((repository_of(each), each.get("targetRevision") or "") for each in app.sources.items),
            dig(app.raw, "spec", "project") or "default",
            revisions_within(sync) if compared and is_whole else (),
            compared,
            failing=(compared and dig(sync, "status") == "Unknown") or skips_reconcile(app.raw),
            uses_plugin="Plugin" in (app.status.get("sourceTypes") or [app.status.get("sourceType")]),
        )


def namespaces_of(app: Application) -> frozenset[str]:
    listed = (listed_key(entry).namespace for entry in app.listed_resources if not entry.get("hook"))
    return frozenset({namespace_in(app.raw.get("spec")), *listed})


def may_deploy_anywhere(app: Application) -> bool:
    """Neither its spec nor its status says where its objects go."""
    return not app.listed_resources and not namespace_in(app.raw.get("spec"))


def namespace_in(holder: object) -> str:
    return dig(holder, "destination", "namespace") or ""


def deployed_revisions(app: Application, baseline: Baseline | None) -> Mapping[str, str]:
    """For each repository of the app, the revision at which it still had the objects, or "" if that is not known."""
    entry = _last_sync_result(app)
    sources = baseline.sources if baseline else Sources.within(entry)
    revisions = baseline.revisions if baseline else revisions_within(entry)
    pairs = {*zip(map(repository_of, sources.items), revisions, strict=False)}
    earlier = {name: at for name, at in pairs if all(at == other for each, other in pairs if each == name)}
    return {name: earlier.get(name, "") for name in map(repository_of, app.sources.items)}


def _last_sync_result(app: Application) -> object:
    result = None if app.operation_in_progress else app.operation_state.get("syncResult")
    return (app.status.get("history") or [result])[-1]


def comparable_revisions(app: Application) -> tuple[str, ...]:
    """Those of the last sync, or "" for each if the spec has changed in more than those. Any file may then be new."""
    entry = _last_sync_result(app)
    revisions, before, now = revisions_within(entry), Sources.within(entry).items, app.sources.items
    is_same = len(revisions) == len(before) == len(now) and all(map(differ_only_in_revision, before, now))
    return revisions if is_same else ("",) * len(now)
