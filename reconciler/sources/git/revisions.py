"""From a targetRevision to a commit, given a remote's list of refs."""

import re

from reconciler.model.errors import InvalidSpecError, RenderError, RevisionNotFoundError
from reconciler.sources import semver

_COMMIT = re.compile(r"[0-9a-fA-F]{40}")
_SHORT_COMMIT = re.compile(r"[0-9a-fA-F]{7,39}")
_TAGS = "refs/tags/"


def is_commit(revision: str) -> bool:
    return bool(_COMMIT.fullmatch(revision))


def is_short_commit(revision: str) -> bool:
    return bool(_SHORT_COMMIT.fullmatch(revision))


def check_revision(revision: str) -> None:
    if revision.startswith("-") or not revision.isprintable():
        raise InvalidSpecError(f"{revision!r} is not a branch, tag, commit or version range")


class Refs:
    """What `git ls-remote` printed. An annotated tag stands for its commit."""

    def __init__(self, listing: bytes) -> None:
        self._commits: dict[str, str] = {}
        self._highest: dict[tuple[str, str], str | None] = {}
        for line in listing.decode(errors="replace").split("\n"):
            commit, _, name = line.partition("\t")
            if is_commit(commit):
                self._commits[name.removesuffix("^{}")] = commit
            elif name:
                raise RenderError("only repositories with SHA-1 object ids are supported")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Refs) and self._commits == other._commits

    def find(self, revision: str, tag_prefix: str = "") -> str | None:
        """A range goes before a name, and a branch before a tag of the same name."""
        if semver.is_range(revision) and (tag := self._highest_tag(revision, tag_prefix)):
            return self._commits[_TAGS + tag_prefix + tag]
        names = [revision or "HEAD", f"refs/heads/{revision}", _TAGS + revision, f"refs/{revision}"]
        if tag_prefix and semver.is_version(revision):
            names.insert(0, _TAGS + tag_prefix + revision)
        return next((self._commits[name] for name in names if name in self._commits), None)

    def _highest_tag(self, constraint: str, tag_prefix: str) -> str | None:
        if (constraint, tag_prefix) not in self._highest:
            prefix = _TAGS + tag_prefix
            tags = (name.removeprefix(prefix) for name in self._commits if name.startswith(prefix))
            self._highest[constraint, tag_prefix] = semver.highest(tags, constraint)
        return self._highest[constraint, tag_prefix]


def not_found(url: str, revision: str, tag_prefix: str) -> RevisionNotFoundError:
    if revision in ("", "HEAD"):
        return RevisionNotFoundError(f"{url} has no HEAD: it is empty, or its default branch does not exist")
    if is_commit(revision):
        return RevisionNotFoundError(f"{url} has no commit {revision}")
    if is_short_commit(revision):
        return RevisionNotFoundError(f"{url} has no branch, tag or single commit {revision!r}")
    if semver.is_range(revision):
        prefixed = f" with the prefix {tag_prefix!r}" if tag_prefix else ""
        return RevisionNotFoundError(f"{url} has no tag{prefixed} in the range {revision!r}")
    return RevisionNotFoundError(f"{url} has no branch or tag {revision!r}")
