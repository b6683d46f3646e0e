"""Asks a clone how some paths changed between two commits."""

from collections.abc import Awaitable, Callable, Mapping, Set
from dataclasses import dataclass, replace
from functools import partial

from reconciler.model.errors import RenderError
from reconciler.model.repo_urls import normalize
from reconciler.sources.git.clone import Memo
from reconciler.sources.git.command import complaint, environment, git
from reconciler.sources.git.remote import Remote
from reconciler.sources.git.tree import Mount

_MOST_DEEPENINGS = 20
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


@dataclass(frozen=True)
class CommitRange:
    """The commits that `until` has and `since` lacks. With no `since`, all of them."""

    mount: Mount
    since: str
    paths: Set[str]  # "" is every file. They may lead into submodules
    memo: Memo
    mount_submodule: Callable[[Remote, str, str], Awaitable[Mount]] | None  # by parent, URL and commit

    @property
    def until(self) -> str:
        return self.mount.revision

    async def before_last_change(self) -> dict[str, bool]:
        """The parents of the last commit that changed the paths, less those from before `since`.

        With them come the commits of `_skipped_in_submodules`. Each maps to whether anybody committed it.
        """
        commit = await self._last_change()
        parents = (await self._git("rev-parse", f"{commit}^@")).split() if commit else []
        parents = [each for each in parents if each == self.since or await self._list(each, "-1")]
        made = [each for parent in parents for each in await self._skipped_in_submodules(parent, commit)]
        return dict.fromkeys(parents, True) | dict.fromkeys(made, False)

    async def added_lines(self, *, or_removed: bool) -> str:
        """Each begins with ">". Removed lines count only in a file that is still there."""
        plain = ["-r", "--unified=0", "--text", "--no-renames", "--ignore-submodules", "--diff-filter=d"]
        plain += ["--output-indicator-new=>", *(["--output-indicator-old=>"] if or_removed else [])]
        patch = await self._git("diff-tree", *plain, self.since or _EMPTY_TREE, self.until, *await self._pathspec())
        before, inner = await self._submodules(self.since), []
        for top, (url, until) in self.mount.commit.submodules.items():
            if commits := await self._in_submodule(top, url, _commit_of(url, top, before), until):
                inner.append(await commits.added_lines(or_removed=or_removed))
        return "\n".join(line for line in "\n".join([patch, *inner]).split("\n") if line.startswith(">"))

    async def _skipped_in_submodules(self, parent: str, commit: str) -> list[str]:
        """One commit may move a submodule past many of its own. To render those, commits are made that point at them.

        Each is a child of `parent`, so the search steps back from it as from any commit. A skipped commit may render
        with the other files of `parent` or with those of `commit`, so both are tried.
        """
        made, after = [], await self._submodules(commit)
        moved = {
            top: commits
            for top, (url, since) in (await self._submodules(parent)).items()
            if (commits := await self._in_submodule(top, url, since, _commit_of(url, top, after)))
        }
        for top, commits in moved.items():
            pointing_at = partial(self.mount.repository.with_submodule_at, parent, top)
            with_old_files = await pointing_at(commits.until, files_of=parent)
            if await self._git("diff-tree", "--ignore-submodules=none", with_old_files, commit):
                made.append(with_old_files)
            if len(moved) == 1 and top in after:  # several go back one at a time, each from its `with_old_files`
                earlier = [each for each in await commits.before_last_change() if each != commits.since]
                made += [await pointing_at(each, files_of=commit) for each in earlier]
        return made

    async def _in_submodule(self, top: str, url: str, since: str, until: str) -> "CommitRange | None":
        """None if it has not moved, or has none of the paths."""
        paths = {path[len(top) + 1 :] for path in self.paths if _is_within(path, top)}
        paths |= {"" for path in self.paths if _is_within(top, path)}
        if not (self.mount_submodule and paths and until) or since == until:
            return None
        mount = await self.mount_submodule(self.mount.remote, url, until)
        return replace(self, mount=mount, since=since, paths=paths)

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
            elif found and self.since in shallow and await self._git("rev-list", "-1", self.since, f"^{self.until}"):
                await repository.deepen(self.mount.remote, self.since)  # after a move backwards, nothing is new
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


def _commit_of(url: str, top: str, submodules: Mapping[str, tuple[str, str]]) -> str:
    """Of the same submodule, which may have been renamed. "" if there is none."""
    same = {path: commit for path, (other, commit) in submodules.items() if normalize(other) == normalize(url)}
    return same.get(top) or next(iter(same.values()), "")


def _is_within(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")
