"""A random app's commits, and a renderer for them that can be slow, down or wrong."""

import asyncio
from dataclasses import dataclass, replace

from reconciler.model.errors import RepositoryUnavailableError
from reconciler.model.render import Render, SourceRender, encode_manifests
from tests.simulation.api import API_VERSIONS
from tests.simulation.server import Key

ARGO = "argocd.argoproj.io/"
_POLICIES = ("", "", "HookSucceeded", "HookFailed", "BeforeHookCreation,HookSucceeded", "HookSucceeded,HookFailed")
_PHASES = (*["PreSync", "PostSync"] * 3, "Sync", "SyncFail", "PreSync,PostSync", "PreSync,PostSync")
_DELETION_PHASES = ("PreDelete", "PostDelete")


@dataclass(frozen=True)
class Item:
    """One manifest. Its name has no "-", so that a generated name can be traced back to it."""

    key: Key
    wave: int
    content: int = 0
    phases: str = ""  # empty unless it is a hook
    policies: str = ""
    options: str = ""
    generated: bool = False
    ttl: bool = False

    def manifest(self):
        kind, name = self.key
        said = {
            "sync-wave": str(self.wave),
            "hook": self.phases,
            "hook-delete-policy": self.policies,
            "sync-options": self.options,
        }
        metadata = {"generateName": f"{name}-"} if self.generated else {"name": name}
        metadata["annotations"] = {ARGO + name: value for name, value in said.items() if value}
        head = {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": metadata}
        if kind == "Job":
            return head | {"spec": {"backoffLimit": 1} | ({"ttlSecondsAfterFinished": 0} if self.ttl else {})}
        return with_content(head, self.content)

    def __str__(self):
        notes = (self.phases, self.policies, self.options, "generateName" * self.generated, "ttl=0" * self.ttl)
        return " ".join(filter(None, (f"{self.key} wave={self.wave} content={self.content}", *notes)))


def with_content(obj, content):
    if obj["kind"] == "ConfigMap":
        return obj | {"data": {"content": str(content)}}
    return obj | {"spec": {"replicas": 1, "minReadySeconds": content}}


def content_of(obj):
    return int(obj["data"]["content"]) if obj["kind"] == "ConfigMap" else obj["spec"]["minReadySeconds"]


class Git:
    """Stands in for the Renderer too."""

    def __init__(self, world, *, deletion_hooks):
        self.commits = {}
        self.head = ""
        self.lost = set()  # the revisions and keys that some render has lacked
        self._world = world
        self._random = world.random
        self._cache = {}
        self._names = 0
        phases = _PHASES + (_DELETION_PHASES * 2 if deletion_hooks else ())
        items = [self._new_object() for _ in range(self._random.randint(1, 4))]
        self._push(items + [self._new_hook(phases) for _ in range(self._random.randint(0, 3))])

    def commit(self):
        random, content = self._random, len(self.commits) + 1
        items = self.commits[self.head]
        kept = [item for item in items if random.random() > (0.05 if item.phases else 0.4)]
        changed = [replace(item, content=content) if random.random() < 0.5 else item for item in kept]
        # Never empty, and never five fewer: either would be held until someone approves.
        if random.random() < 0.5 or all(item.phases for item in changed):
            changed.append(self._new_object())
        self._push(changed)

    def _push(self, items):
        self.head = f"c{len(self.commits) + 1}"
        self.commits[self.head] = items
        self._world.note(f"commit {self.head}:" + "".join(f"\n{'':14}{item}" for item in items))

    def _new_object(self):
        random = self._random
        self._names += 1
        key = Key(random.choice(("ConfigMap", "ReplicaSet")), f"obj{self._names}")
        options = random.choice(("",) * 10 + ("Prune=false", "PruneLast=true"))
        return Item(key, random.randint(-1, 2), content=1, options=options)

    def _new_hook(self, phases):
        random = self._random
        self._names += 1
        key = Key(random.choice(("Job", "Job", "Job", "ConfigMap")), f"hook{self._names}")
        return Item(
            key,
            random.randint(-1, 1),
            phases=random.choice(phases),
            policies=random.choice(_POLICIES),
            generated=random.random() < 0.15,
            ttl=key.kind == "Job" and random.random() < 0.3,
        )

    def flush_cache(self):
        self._cache.clear()

    async def resolve(self, request, *, not_before, revisions=()):
        await self._fetch()
        return tuple(revisions) or (self.head,)

    async def render(self, request, revisions, *, fresh=False, store=True):
        await self._fetch()
        (revision,) = revisions
        if fresh:
            return self._rendered(revision, self.commits[revision])
        if revision not in self._cache:
            self._cache[revision] = self._rendered(revision, self._perhaps_partial(revision))
        return self._cache[revision]

    async def distrust(self, render):
        self._cache.pop(render.revisions[0], None)

    async def _fetch(self):
        await asyncio.sleep(self._random.uniform(0, 0.2))
        if self._world.strikes("Git outage"):
            raise RepositoryUnavailableError("the repository is down")

    def _perhaps_partial(self, revision):
        items = self.commits[revision]
        if not self._world.strikes("partial render"):
            return items
        lost = [item for item in items if not item.phases and self._random.random() < 0.6]
        self.lost |= {(revision, item.key) for item in lost}
        self._world.note(f"a render of {revision} lacks {[str(item.key) for item in lost]}")
        return [item for item in items if item not in lost]

    def _rendered(self, revision, items):
        return Render((SourceRender(revision, "Directory", encode_manifests(item.manifest() for item in items)),))
