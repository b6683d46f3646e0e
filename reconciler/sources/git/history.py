"""Asks a clone how some paths changed between two commits."""

from collections.abc import Awaitable, Callable, Mapping, Set
from dataclasses import dataclass, replace
from functools import partial

from reconciler.model.errors import RenderError
from reconciler.sources.git.clone import Memo
from reconciler.sources.git.command import complaint, environment, git
from reconciler.sources.git.remote import Remote
from reconciler.sources.git.tree import Mount

_MOST_DEEPENINGS = 20
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


@dataclass(frozen=True)
class CommitRange:
    """The commits that `until` has and `since` lacks. With no `since`, all of them."""

    mount: Mount  # at `until`
    since: str
    until: str
    paths: Set[str]  # "" is every file. They may lead into submodules
    memo: Memo
    mount_submodule: Callable[[Remote, str, str], Awaitable[Mount]] | None  # by parent, URL and commit

    async def before_last_change(self) -> list[str]:
        """The parents of the last commit that changed the paths, less those from before `since`."""
        commit = await self._last_change()
        parents = (await self._git("rev-parse", f"{commit}^@")).split() if commit else []
        parents = [each for each in parents if each == self.since or await self._list(each, "-1")]
        return [each for parent in parents for each in await self._towards(parent, commit)]

    async def added_lines(self) -> str:
        """Each begins with ">"."""
        plain = ("-r", "--unified=0", "--text", "--no-renames", "--ignore-submodules", "--output-indicator-new=>")
        patch = await self._git("diff-tree", *plain, self.since or _EMPTY_TREE, self.until, *await self._pathspec())
        inner = [await each.added_lines() for each in (await self._moved(self.since, self.until)).values()]
        return "\n".join(line for line in "\n".join([patch, *inner]).split("\n") if line.startswith(">"))

    async def _towards(self, parent: str, commit: str) -> list[str]:
        """One commit may move a submodule past many of its own. To render those, commits are made that point at them.

        They are children of `parent`, so the search goes on from each as from any other.
        """
        moved = {path: each for path, each in (await self._moved(parent, commit)).items() if each.since}
        pointers = {path: each.until for path, each in moved.items()}
        if not moved:
            return [parent]
        child = partial(self.mount.repository.with_submodules_at, parent)
        bump = await child(pointers)
        if await self._git("diff-tree", "--ignore-submodules=none", bump, commit):
            return [bump]  # the commit's own changes are undone first
        found = []
        for path, inner in moved.items():
            others = {other: oid for other, oid in pointers.items() if other != path}
            for oid in await inner.before_last_change() or [inner.since]:
                found.append(await child(others if oid == inner.since else others | {path: oid}))
        return found

    async def _moved(self, before: str, after: str) -> dict[str, "CommitRange"]:
        """By path, the submodules that changed. One that is new, or has another URL, has no `since`."""
        ranges, old = {}, await self._submodules(before)
        for top, (url, oid) in (await self._submodules(after)).items():
            paths = {"" if _is_within(top, path) else path[len(top) + 1 :] for path in self._overlapping(top)}
            if self.mount_submodule and paths and old.get(top) != (url, oid):
                since = old[top][1] if top in old and old[top][0] == url else ""
                mount = await self.mount_submodule(self.mount.remote, url, oid)
                ranges[top] = replace(self, mount=mount, since=since, until=oid, paths=paths)
        return ranges

    def _overlapping(self, top: str) -> list[str]:
        return [path for path in self.paths if _is_within(top, path) or _is_within(path, top)]

    async def _submodules(self, commit: str) -> Mapping[str, tuple[str, str]]:
        """Fetches the commit if need be."""
        return (await self.mount.repository.commit(self.mount.remote, commit, self.memo)).submodules if commit else {}

    async def _pathspec(self) -> list[str]:
        """To its parent's history, a submodule is one file."""
        tops = {*await self._submodules(self.since), *self.mount.commit.submodules}
        paths = {next((top for top in tops if _is_within(path, top)), path) for path in self.paths}
        return ["--"] if "" in paths else ["--", *sorted(paths)]

    async def _last_change(self) -> str:
        """Where a shallow clone ends, Git takes every file for new, so the clone is deepened from there."""
        repository, pathspec = self.mount.repository, await self._pathspec()
        for _ in range(_MOST_DEEPENINGS):
            shallow = await repository.clone.shallow_commits()
            # By default, Git follows only one side of a merge if that side has the same files as the result.
            found = await self._list(self.until, "-1", "--simplify-merges", *pathspec)
            ends = found or (await self._list(self.until, "--max-parents=0") if shallow else [])
            if cut := shallow.intersection(ends):
                await repository.deepen(self.mount.remote, min(cut))
            elif shallow == await repository.clone.shallow_commits():
                return "".join(found)
        raise RenderError(f"the last change is too far back for a shallow clone of {self.mount.remote.url}")

    async def _list(self, start: str, *options: str) -> list[str]:
        bound = [f"^{self.since}"] if self.since else []
        return (await self._git("rev-list", start, *bound, *options)).split()

    async def _git(self, *arguments: str) -> str:
        env = environment(self.mount.repository.clone.folder)
        completed = await git(["--literal-pathspecs", *arguments], env)
        if completed.returncode:
            raise RenderError(f"cannot read the history of {self.mount.remote.url}: {complaint(completed)}")
        return completed.stdout.decode(errors="replace")


def _is_within(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")
