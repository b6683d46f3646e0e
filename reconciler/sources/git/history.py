"""Asks a clone how some paths changed between two commits."""

from collections.abc import Collection
from dataclasses import dataclass

from reconciler.model.errors import RenderError
from reconciler.sources.git.command import complaint, environment, git
from reconciler.sources.git.remote import Remote
from reconciler.sources.git.repository import Repository

_MOST_DEEPENINGS = 20
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


@dataclass(frozen=True)
class Span:
    """The commits that `until` has and `since` lacks. With no `since`, all of them. No paths means every file."""

    repository: Repository
    remote: Remote
    since: str
    until: str
    paths: Collection[str]

    async def before_last_change(self) -> list[str]:
        """The parents of the last commit that changed the paths, less those from before `since`."""
        commit = await self._last_change()
        parents = (await self._git("rev-parse", f"{commit}^@")).split() if commit else []
        return [each for each in parents if each == self.since or await self._list(each, "-1")]

    async def added_lines(self) -> str:
        """Each begins with ">"."""
        plain = ("--unified=0", "--text", "--no-renames", "--output-indicator-new=>")
        patch = await self._git("diff-tree", "-r", *plain, self.since or _EMPTY_TREE, self.until, "--", *self.paths)
        return "\n".join(line for line in patch.split("\n") if line.startswith(">"))

    async def _last_change(self) -> str:
        """Where a shallow clone ends, Git takes every file for new, so the clone is deepened from there."""
        repository = self.repository
        for _ in range(_MOST_DEEPENINGS):
            shallow = await repository.clone.shallow_commits()
            # By default, Git follows only one side of a merge if that side has the same files as the result.
            found = await self._list(self.until, "-1", "--simplify-merges", paths=self.paths)
            ends = found or (await self._list(self.until, "--max-parents=0") if shallow else [])
            if cut := shallow.intersection(ends):
                await repository.deepen(self.remote, min(cut))
            elif shallow == await repository.clone.shallow_commits():
                return "".join(found)
        raise RenderError(f"the last change is too far back for a shallow clone of {self.remote.url}")

    async def _list(self, start: str, *options: str, paths: Collection[str] = ()) -> list[str]:
        bound = [f"^{self.since}"] if self.since else []
        return (await self._git("rev-list", *options, start, *bound, "--", *paths)).split()

    async def _git(self, *arguments: str) -> str:
        completed = await git(["--literal-pathspecs", *arguments], environment(self.repository.clone.folder))
        if completed.returncode:
            raise RenderError(f"cannot read the history of {self.remote.url}: {complaint(completed)}")
        return completed.stdout.decode(errors="replace")
