"""Carries the preview of a pull request on through the child apps that it renders.

Whoever wrote the pull request chose each child's project, repository and destination. So a child is rendered only
where that shows the user nothing beyond their own rights, and is otherwise left out with a note.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from reconciler.explain.children import Rights, branch_of, chain_name, children_of, is_set
from reconciler.explain.results import ObjectDiff, Preview
from reconciler.model.application import AppKey, Application, listed_key
from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.model.objects import APP_PROJECT, Obj, dig, text

_MOST_CHILDREN = 200


class LeftOutError(LockstepError):
    """A child app is not previewed, though nothing is known to be wrong with it."""


@dataclass(frozen=True)
class Proposed:
    """A child app as a sync of its parent would leave it."""

    app: Application
    live: Application | None

    @classmethod
    def of(cls, predicted: Obj, live: Obj | None) -> "Proposed":
        """A status in Git is not believed, since a status says which objects to read."""
        app = Application(predicted).replacing(status=dig(live, "status"), operation=None)
        return cls(app.with_metadata(uid=dig(live, "metadata", "uid") or "new"), Application(live) if live else None)

    @property
    def new_repositories(self) -> set[str]:
        return repositories(self.app) - (repositories(self.live) if self.live else set())

    @property
    def changes_spec(self) -> bool:
        return self.live is None or self.app.raw.get("spec") != self.live.raw.get("spec")

    def is_affected(self, repos: set[str]) -> bool:
        has_sets = any(is_set(listed_key(entry)) for entry in self.app.listed_resources)
        return self.changes_spec or has_sets or bool(repos & repositories(self.app) or children_of(self.app))


def repositories(app: Application) -> set[str]:
    return {branch_of(source)[0] for source in app.sources.items}


async def check_rights(child: Proposed, rights: Rights) -> None:
    """For the API, which renders with the controller's rights. Raises LeftOutError."""
    key, local = child.app.key, "`lockstep diff` with a kubeconfig shows it, with your own rights"
    try:
        await rights.read(key)
    except LockstepError:
        raise LeftOutError(f"it is new, or you may not get it. {local}") from None
    if not await rights.may_sync(key):
        raise LeftOutError("a diff at another revision takes the right to sync it")
    if child.changes_spec and not await rights.may_edit(key):
        raise LeftOutError("its spec would change, and you may not update it")
    # An admission policy may keep even those who can update an app from changing these.
    moved = child.live is None or any(
        dig(child.app.raw, "spec", part) != dig(child.live.raw, "spec", part) for part in ("project", "destination")
    )
    if moved or child.new_repositories:
        raise LeftOutError(f"its project, destination or repository would change. {local}")


Previewed = tuple[Preview, Mapping[AppKey, Proposed]]


async def with_children(
    root: Application, previewed: Previewed, repos: set[str], preview_child: Callable[[Proposed], Awaitable[Previewed]]
) -> Preview:
    """One preview of them all. `repos` are the repositories that the pull request changes."""
    total, seen, count = previewed[0], {root.key}, 0
    queue: deque[tuple[tuple[AppKey, ...], Proposed]] = deque(
        ((root.key, key), child) for key, child in previewed[1].items()
    )
    while queue:
        chain, child = queue.popleft()
        if chain[-1] in seen or not child.is_affected(repos):
            continue
        seen.add(chain[-1])
        try:
            if (count := count + 1) > _MOST_CHILDREN:
                raise LeftOutError(f"a diff takes in at most {_MOST_CHILDREN} child apps")
            preview, children = await preview_child(child)
        except LockstepError as error:
            total = with_failure(total, chain, text(child.app.raw, "spec", "project"), error)
        else:
            total = merged(total, chain, preview)
            queue.extend(((*chain, key), each) for key, each in children.items())
    return total


def with_failure(total: Preview, chain: tuple[AppKey, ...], project: str, error: LockstepError) -> Preview:
    projects = {each.ref.name for each in total.objects if each.ref.key.group_kind == APP_PROJECT and each.after}
    if isinstance(error, InvalidSpecError) and project in projects:
        error = LeftOutError(f"its project changes too, and until then: {error}")
    if isinstance(error, LeftOutError):
        return replace(total, notes=(*total.notes, f"{chain_name(chain)} is left out: {error}."))
    return replace(total, errors=(*total.errors, f"{chain_name(chain)}: {error}"))


def merged(total: Preview, chain: tuple[AppKey, ...], child: Preview) -> Preview:
    app, name = str(chain[-1]), chain_name(chain)
    return replace(
        total,
        objects=(*total.objects, *(replace(each, app=each.app or app) for each in child.objects)),
        unchanged=total.unchanged + child.unchanged,
        hooks=(*total.hooks, *(replace(each, app=app) for each in child.hooks if child.objects)),
        holds=(*total.holds, *(f"{name}: {each}" for each in child.holds)),
        errors=(*total.errors, *(f"{name}: {each}" for each in child.errors)),
        notes=(*total.notes, *(f"{name}: {each}" for each in child.notes if each not in total.notes)),
    )


def without_content(diff: ObjectDiff) -> ObjectDiff:
    problem = "the API server would refuse it" * bool(diff.problem)
    return replace(diff, changes=(), before="", after="", note="you may not get this app", problem=problem)
