"""Shows which apps of an ApplicationSet would come, change and go. It writes nothing."""

import copy
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import Path

import anyio
from anyio import to_thread

from queues.tasks import for_each
from reconciler.cluster.applications import Applications
from reconciler.diff import IgnoreRules
from reconciler.explain.apps import list_apps
from reconciler.explain.child_previews import LeftOutError, without_content
from reconciler.explain.children import Rights, branch_of
from reconciler.explain.presentation import field_changes, side_by_side
from reconciler.explain.results import ObjectDiff, Preview, Ref
from reconciler.explain.set_forecast import SetForecast, forecast_set
from reconciler.explain.set_summary import is_member
from reconciler.explain.sets import list_sets
from reconciler.explain.user_settings import KnownSettings
from reconciler.generators.generate import Generators, planner_for
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import suppress_status
from reconciler.model.application import RESOURCES_FINALIZER, AppKey, Application, cascades
from reconciler.model.application_set import ApplicationSet, owning_set
from reconciler.model.errors import LockstepError
from reconciler.model.objects import APPLICATION, Obj, text
from reconciler.model.repo_urls import normalize
from reconciler.sets.plan import Generation
from reconciler.sources.local import WorkTree

Branch = tuple[str, str, str]

_SEND_TOKENS = ("pullRequest", "scmProvider", "plugin")
_NOT_WHERE_TO = ("values", "template", "input", "filters", "requeueAfterSeconds")


@dataclass(frozen=True)
class Fleet:
    """The live Applications: from the controller's cache if there is one, and otherwise by a list."""

    client: KubeClient
    cache: Applications | None = None

    async def around(self, appset: ApplicationSet, names: Collection[str] = ()) -> dict[str, Application]:
        """All of the set's apps, and those of these names. Raises LockstepError."""
        namespace = appset.key.namespace
        if self.cache is None:
            listed = list_apps(self.client, namespace, "", whole=True)
            return {app.key.name: app async for app in listed if app.key.name in names or is_member(app, appset)}
        owned = self.cache.owned_by(appset)
        others = (self.cache.last_seen(AppKey(namespace, name)) for name in names if name not in owned)
        return owned | {app.key.name: app for app in (record.open() for record in others if record)}


@dataclass(frozen=True)
class Moves:
    """What stands in for the branches that Git generators read."""

    commits: Mapping[Branch, str] = field(default_factory=dict)  # "" where `checkout` does
    checkout: Path | None = None


def git_branches(appset: ApplicationSet) -> list[Branch]:
    """Those that are known before it is generated."""
    branches = (_branch(spec) for kind, spec in appset.leaves() if kind == "git")
    return [each for each in dict.fromkeys(branches) if "{{" not in each[0]]


def _branch(git: Obj) -> Branch:
    return branch_of({"repoURL": text(git, "repoURL"), "targetRevision": text(git, "revision")})


def moves_for(appset: ApplicationSet, revision: str, checkout: Path | None) -> Moves:
    """For `--revision` and `--local`."""
    if not (revision or checkout):
        return Moves()
    branches = git_branches(appset)
    if (count := len({url for url, _, _ in branches})) != 1:
        raise LockstepError(f"a revision or a folder stands for one Git repository, and the generators name {count}")
    return Moves(dict.fromkeys(branches, revision), checkout)


async def check_set_rights(proposed: ApplicationSet, live: ApplicationSet | None, rights: Rights) -> None:
    """For a pull request through the API, which generates with the controller's rights. Raises LeftOutError."""
    key, local = proposed.command_key, "`lockstep diff` with a kubeconfig shows it, with your own rights"
    if live is None or not await rights.readable([key]):
        raise LeftOutError(f"it is new, or you may not get it. {local}")
    if not await rights.may_sync(key):
        raise LeftOutError("a diff at another revision takes the right to sync it")
    if proposed.raw.get("spec") != live.raw.get("spec") and not await rights.may_edit(key):
        raise LeftOutError("its spec would change, and you may not update it")

    def reach(appset: ApplicationSet) -> object:
        repos = {text(spec, "repoURL") for kind, spec in appset.leaves() if kind == "git"}
        return text(appset.raw, "spec", "template", "spec", "project"), repos

    if reach(proposed) != reach(live):
        raise LeftOutError(f"its project or repository would change. {local}")


def check_tokens(proposed: ApplicationSet, live: ApplicationSet | None) -> None:
    """Whoever wrote an unmerged change must not get to choose which token is sent where. Raises LeftOutError."""

    def recipients(appset: ApplicationSet) -> Iterator[tuple[str, Obj]]:
        for kind, spec in appset.leaves():
            if kind in _SEND_TOKENS:
                yield kind, {name: value for name, value in spec.items() if name not in _NOT_WHERE_TO}

    known = list(recipients(live)) if live else []
    for kind, spec in recipients(proposed):
        if (kind, spec) not in known or "{{" in str(spec):
            raise LeftOutError(f"the change could have its {kind} generator send a token elsewhere")


@dataclass(frozen=True)
class SetPreviewer:
    generators: Generators
    known: KnownSettings
    fleet: Fleet
    rights: Rights | None = None

    async def forecast(self, appset: ApplicationSet, moves: Moves) -> tuple[SetForecast, dict[str, Application]]:
        """With the live apps that it is about. Raises LockstepError."""
        generation = await self._generate(appset, moves)
        live = await self.fleet.around(appset, generation.names)
        found = await self._forecast(appset, generation, live)
        owners = {owning_set(live[name].raw) for name in found.plan.invalid if name in live}
        if not (found.removals or owners):
            return found, live
        taken, released, unasked = set[str](), set[str](), set[str]()

        async def ask(other: ApplicationSet) -> None:
            with suppress(LockstepError):  # then it takes no app and gives none
                unasked.add(other.key.name)
                if moves.commits:
                    check_tokens(other, other)
                theirs = await self._generate(other, moves)
                taken.update(theirs.names)
                unasked.remove(other.key.name)
                if (other.key.name, other.uid) in owners:
                    apps = await self.fleet.around(other, theirs.names)
                    released.update((await self._forecast(other, theirs, apps)).let_go)

        names = [*(app.key.name for app in found.removals), *found.plan.invalid]
        await for_each(await self._others(appset, names, moves), ask, at_once=4)
        if arriving := {name: live[name].with_metadata(ownerReferences=[]) for name in released & generation.names}:
            found = await self._forecast(appset, generation, live | arriving)
        return found.handing_over(taken, unasked), live

    async def _others(self, appset: ApplicationSet, names: Collection[str], moves: Moves) -> list[ApplicationSet]:
        """The sets that it may hand apps to or take them from, as far as the user could ask for their diffs."""
        listed: list[ApplicationSet] = []
        with suppress_status(HTTPStatus.FORBIDDEN):
            listed = await list_sets(self.fleet.client, appset.key.namespace)
        others = {each.command_key: each for each in listed if each.key != appset.key and each.may_take_over(names)}
        return [
            others[key]
            for key in await self._readable(others)
            if not (self.rights and moves.commits) or await self.rights.may_sync(key)
        ]

    async def _generate(self, appset: ApplicationSet, moves: Moves) -> Generation:
        known, moved = self.known, ApplicationSet(copy.deepcopy(appset.raw))
        for kind, spec in moved.leaves():
            if kind == "git" and (commit := moves.commits.get(_branch(spec))):
                spec["revision"] = commit
        local = {url for url, _, _ in git_branches(appset) if moves.checkout} & {each[0] for each in moves.commits}
        tree = WorkTree(moves.checkout) if moves.checkout else None
        generators = replace(self.generators, local_tree=lambda url: tree if normalize(url) in local else None)
        # Cluster Secrets that the user may not read must be an error, and not an empty list.
        return await generators.generate(
            moved, known.settings, not_before=anyio.current_time(), uncached=not known.has_secrets
        )

    async def _forecast(
        self, appset: ApplicationSet, generation: Generation, live: Mapping[str, Application]
    ) -> SetForecast:
        known = self.known
        planner = planner_for(appset, known.settings)
        if not (known.has_secrets and known.has_projects):
            planner = replace(planner, check=lambda _: None)
        return await to_thread.run_sync(forecast_set, planner, generation, live, time.time())

    async def preview(self, appset: ApplicationSet, moves: Moves) -> Preview:
        found, live = await self.forecast(appset, moves)
        objects = await to_thread.run_sync(lambda: list(_diffs(found, live)))
        invalid = {AppKey(appset.key.namespace, name): why for name, why in sorted(found.plan.invalid.items())}
        shown = await self._readable(invalid)
        unchecked = ["Whether the apps' projects and clusters exist is not checked, since you may not read them all."]
        unasked = [
            f"The set {name} cannot be generated here, and may take apps over." for name in sorted(found.unasked)
        ]
        # A hold may quote why an app cannot be created.
        holds = found.held.reasons if len(shown) == len(invalid) else ["an app cannot be created"]
        return Preview(
            revisions=tuple(filter(None, {moves.commits.get(each, "") for each in git_branches(appset)})),
            objects=await self._masked(objects),
            unchanged=found.unchanged,
            hooks=(),
            holds=tuple(holds) if found.held.waiting else (),
            errors=tuple(
                f"{key.name or 'An app'} would be left as it is: {why if key in shown else 'you may not get this app'}"
                for key, why in invalid.items()
            ),
            notes=(*self.known.gaps, *unasked, *unchecked * (not (self.known.has_secrets and self.known.has_projects))),
        )

    async def deletion(self, appset: ApplicationSet) -> tuple[ObjectDiff, ...]:
        """The apps that would go with the set itself."""
        if RESOURCES_FINALIZER in appset.finalizers and not appset.may_delete(self.known.settings.params):
            return ()
        return await self._masked([_removal(app) for _, app in sorted((await self.fleet.around(appset)).items())])

    async def _readable(self, keys: Collection[AppKey]) -> Collection[AppKey]:
        return await self.rights.readable(keys) if self.rights else keys

    async def _masked(self, objects: list[ObjectDiff]) -> tuple[ObjectDiff, ...]:
        keys = [AppKey(each.ref.namespace, each.ref.name) for each in objects]
        shown = set(await self._readable(keys))
        return tuple(each if key in shown else without_content(each) for key, each in zip(keys, objects, strict=True))


def _diffs(found: SetForecast, live: Mapping[str, Application]) -> Iterable[ObjectDiff]:
    rules, held = IgnoreRules(), {each.uid for each in found.held.waiting}
    for app in found.plan.creations:
        yield ObjectDiff(ref=_ref(app), action="create", after=side_by_side(None, _shown(app), rules)[1])
    for app in found.plan.updates:
        old, new = _shown(live[app.key.name]), _shown(app)
        before, after = side_by_side(old, new, rules)
        changes = tuple(field_changes(old, new, rules))
        yield ObjectDiff(ref=_ref(app), action="update", changes=changes, before=before, after=after)
    yield from (_removal(app, held=app.uid in held) for app in found.removals)
    for app in found.moved:
        note = "another set generates it, and takes it over with its objects"
        yield ObjectDiff(ref=_ref(app), action="keep", note=note, held=app.uid in held)
    for app in found.kept:
        yield ObjectDiff(ref=_ref(app), action="keep", note="it is no longer generated, and the set does not delete it")


def _removal(app: Application, *, held: bool = False) -> ObjectDiff:
    note = "its objects go with it" if cascades(app.finalizers) else "its objects stay"
    before, _ = side_by_side(_shown(app), None, IgnoreRules())
    return ObjectDiff(ref=_ref(app), action="prune", before=before, note=note, held=held)


def _ref(app: Application) -> Ref:
    return Ref(*APPLICATION, *app.key)


def _shown(app: Application) -> Obj:
    head = {"apiVersion": f"{APPLICATION.group}/v1alpha1", "kind": APPLICATION.kind}
    metadata = {name: value for name, value in app.raw["metadata"].items() if value}
    return head | {"metadata": metadata, "spec": app.raw.get("spec")}
