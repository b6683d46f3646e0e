"""Stands in for the Renderer. It can be slow, down or wrong."""

from collections import defaultdict

from reconciler.model.errors import RepositoryUnavailableError
from reconciler.model.render import Render, SourceRender, Templating, encode_manifests
from tests.simulation.manifests import REPOSITORY
from tests.simulation.server import now


class Renderer:
    """Any tool's output may be cut short on its way into the cache. A plugin's may be on every run."""

    def __init__(self, world):
        self.plugins = set()  # the folders that a plugin renders
        self.lacks = defaultdict(list)  # by folder and revision: the keys that each run of the tool has left out
        self._world = world
        self._git = world.git
        self._cache = {}
        self._listing = (-1, "")  # when the last one began, and the head that it found

    def flush_cache(self):
        self._cache.clear()

    async def resolve(self, request, *, not_before, revisions=(), prefetch=False):
        listing = self._listing
        if listing[0] < max(not_before, 0):
            listing = now(), self._git.head
            await self._fetch()
            self._listing = max(self._listing, listing)
        return ("".join(revisions) or self._git.revision_of(request.sources[0], listing[1]),)

    async def render(self, request, revisions, *, fresh=False, store=True):
        await self._fetch()
        folder, (revision,) = request.sources[0]["path"], revisions
        cached = None if fresh else self._cache.get(f"{folder}@{revision}")
        render = cached or self._run_tool(folder, revision, fresh)
        if store:
            self._cache[f"{folder}@{revision}"] = render
        return render

    async def folder_id(self, request, source, revision):
        await self._fetch()
        return self._git.folder(source["path"], revision)

    async def earlier(self, request, revisions, since, *, any_file):
        folder, commits = request.sources[0]["path"], list(self._git.commits)
        span = commits[commits.index(since[0]) if since[0] else 0 : commits.index(revisions[0]) + 1]
        now = self._git.folder(folder, revisions[0])
        return dict.fromkeys([(each,) for each in reversed(span) if self._git.folder(folder, each) != now][:1], True)

    async def added_lines(self, request, revisions, since, *, or_removed=False):
        folder = request.sources[0]["path"]
        before = self._git.folder(folder, since[0]) if since[0] else ()
        return "\n".join(str(item.manifest()) for item in self._git.folder(folder, revisions[0]) if item not in before)

    async def templating(self, request, revisions):
        return Templating.TEMPLATES if request.sources[0]["path"] in self.plugins else Templating.NONE

    async def locate(self, *_):
        return ""

    async def distrust(self, render):
        self._cache.pop(render.sources[0].cache_key, None)

    async def _fetch(self):
        await self._world.stall(self._world.random.uniform(0, 0.2))
        if self._world.strikes("Git outage"):
            raise RepositoryUnavailableError("the repository is down", git_url=REPOSITORY)

    def _run_tool(self, folder, revision, fresh):
        world, items, is_plugin = self._world, self._git.folder(folder, revision), folder in self.plugins
        lost = []
        if world.strikes("flaky plugin") if is_plugin else not fresh and world.strikes("partial render"):
            lost = [item.key for item in items if not item.phases and world.random.random() < 0.6]
            world.note(f"{'an uncached' if fresh else 'a'} render of {folder}@{revision} lacks {list(map(str, lost))}")
        self.lacks[folder, revision].append(lost)
        manifests = encode_manifests(item.manifest() for item in items if item.key not in lost)
        tool = "Plugin" if is_plugin else "Directory"
        return Render((SourceRender(revision, tool, manifests, f"{folder}@{revision}"),))
