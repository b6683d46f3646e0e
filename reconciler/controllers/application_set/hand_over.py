"""Finds out whether an app that a set has dropped has only moved to another set."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import anyio

from queues.tasks import for_each
from reconciler.controllers.application_set.generations import Generate
from reconciler.model.application import AppKey, Sources
from reconciler.model.application_set import ApplicationSet
from reconciler.model.errors import LockstepError
from reconciler.model.objects import dig
from reconciler.model.repo_urls import repository_of
from reconciler.settings import Settings

_TIMEOUT = 20


@dataclass
class Takers:
    by_name: dict[str, AppKey] = field(default_factory=dict)  # the set that generates an app of that name
    doubts: list[str] = field(default_factory=list)


async def find_takers(
    appset: ApplicationSet,
    names: Collection[str],
    sets: Iterable[ApplicationSet],
    generate: Generate,
    settings: Settings,
) -> Takers:
    takers, now = Takers(), anyio.current_time()
    others = [each for each in sets if each.key.namespace == appset.key.namespace and each.uid != appset.uid]
    silent = {each.key: each for each in others if each.may_take_over(names)}

    async def ask(other: ApplicationSet) -> None:
        try:
            generation = await generate(other, settings, not_before=now, uncached=False)
        except LockstepError:
            return
        takers.by_name |= dict.fromkeys(generation.names, other.key)
        del silent[other.key]

    with anyio.move_on_after(_TIMEOUT):
        await for_each(list(silent.values()), ask, at_once=4)
    takers.doubts = [
        f"No app is deleted while the set {key.name} cannot be generated, since it may be about to take them over."
        for key, other in sorted(silent.items())
        if _may_have_taken(other, appset, names)
    ]
    return takers


def _may_have_taken(other: ApplicationSet, appset: ApplicationSet, names: Collection[str]) -> bool:
    """Whether a folder can have moved between their generators, or else the other's template can give these apps."""
    if _generated_from(other) & _generated_from(appset):
        return True
    theirs, ours = _deployed_from(other), _deployed_from(appset)
    return other.may_name(names) and bool(theirs & ours or any("{{" in url for url in theirs | ours))


def _deployed_from(appset: ApplicationSet) -> set[str]:
    sources = Sources.within(dig(appset.raw, "spec", "template", "spec"))
    return {repository_of(source) for source in sources.items}


def _generated_from(appset: ApplicationSet) -> set[str]:
    return {repository_of(spec) for kind, spec in appset.leaves() if kind == "git"}
