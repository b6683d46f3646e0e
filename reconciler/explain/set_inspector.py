"""Answers questions about an ApplicationSet, down to its apps and their objects."""

from pathlib import Path

from msgspec.structs import replace

from reconciler.explain.children import Rights, state_of
from reconciler.explain.inspector import MOST_CHILDREN, Inspector
from reconciler.explain.results import Explanation, Finding, Node, Preview, Ref, Tree
from reconciler.explain.set_summary import places_in
from reconciler.explain.set_why import explain_set, needing_attention
from reconciler.explain.why import about_child
from reconciler.model.application import Application, command_for
from reconciler.model.application_set import ApplicationSet
from reconciler.model.conditions import some_of
from reconciler.model.errors import LockstepError
from reconciler.model.objects import APPLICATION, mappings, text


class SetInspector(Inspector):
    """Of an app that the user may not get, it shows only what the set's own status says."""

    async def set_tree(self, appset: ApplicationSet, rights: Rights | None = None) -> Tree:
        apps, notes = await self._members(appset, rights)
        listed = {text(each, "name"): each for each in mappings(appset.status, "resources")}
        opened = {app.key.name for app in needing_attention(appset, apps.values())[:MOST_CHILDREN]}
        places, nodes = places_in(appset), []
        for name in sorted(apps.keys() | listed.keys(), key=lambda name: (places.get(name, (0,))[0], name)):
            node = Node(
                ref=Ref(*APPLICATION, appset.key.namespace, name),
                sync=text(listed.get(name), "status"),
                health=text(listed.get(name), "health", "status"),
                info=str(places.get(name, "")),
            )
            if name in apps:
                below = await self.tree(apps[name], rights, with_set=False) if name in opened else Tree(())
                node = replace(node, sync="", health="", app=state_of(apps[name]), children=below.nodes)
                notes += below.notes
            nodes.append(node)
        return Tree(tuple(nodes), tuple(dict.fromkeys(notes)))

    async def set_why(self, appset: ApplicationSet, rights: Rights | None = None) -> Explanation:
        apps, notes = await self._members(appset, rights)
        unwell = needing_attention(appset, apps.values())
        own = explain_set(appset, len(unwell))
        findings = list(own.findings)
        for app in unwell[:MOST_CHILDREN]:
            explained = await self.why(app, rights, with_set=False)
            findings += about_child((appset.command_key, app.key), explained)
            notes += explained.notes
        if rest := [app.key.name for app in unwell[MOST_CHILDREN:]]:
            step = f"`{command_for(appset.command_key, 'get')}` lists them all."
            findings.append(Finding("info", f"More apps need attention: {some_of(rest)}.", next_step=step))
        return Explanation(own.headline, tuple(findings), tuple(dict.fromkeys(notes)))

    async def set_diff(
        self, appset: ApplicationSet, rights: Rights | None = None, *, revision: str = "", local: Path | None = None
    ) -> Preview:
        return await self._previews.set_diff(appset, rights, revision=revision, local=local)

    async def _members(self, appset: ApplicationSet, rights: Rights | None) -> tuple[dict[str, Application], list[str]]:
        try:
            if self._readers.as_controller and not rights:
                raise LockstepError("your rights are not known")
            apps = await self._fleet.around(appset)
        except LockstepError as error:
            return {}, [f"This shows the set's status alone: {error}"]
        keys = [app.key for app in apps.values()]
        shown = {key.name: apps[key.name] for key in (await rights.readable(keys) if rights else keys)}
        return shown, ["You may not get all of its apps, so some are not looked into."] * (len(shown) < len(apps))
