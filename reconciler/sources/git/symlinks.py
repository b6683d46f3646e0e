"""Follows a repository's symlinks as the operating system would, without touching a disk."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reconciler.model.errors import RenderError

_MOST_HOPS = 40  # as in Linux


class Route(NamedTuple):
    end: str | None  # a path with no symlink in it; None for a loop
    links: Sequence[str]  # those followed on the way
    left: Sequence[str]  # folders left by "..", which must exist for the way to work


class Symlinks:
    def __init__(self, targets: Mapping[str, str]) -> None:
        """Raises RenderError if any of them is absolute or leads outside."""
        self._targets = targets
        self._sorted = sorted(targets)
        for path in self._sorted:
            self.follow(path)

    def follow(self, path: str) -> Route:
        here: list[str] = []
        ahead = path.split("/")[::-1]
        links: list[str] = []
        left = []
        while ahead and len(links) <= _MOST_HOPS:
            step = ahead.pop()
            if step == "..":
                if not here:
                    raise self._escape(links[0] if links else path)
                left.append("/".join(here))
                here.pop()
            elif step not in ("", "."):
                here.append(step)
                if (target := self._targets.get(link := "/".join(here))) is not None:
                    if target.startswith("/"):
                        raise self._escape(link)
                    links.append(link)
                    here.pop()
                    ahead += target.split("/")[::-1]
        return Route("/".join(here) if len(links) <= _MOST_HOPS else None, links, left)

    def below(self, folder: str) -> Sequence[str]:
        if not folder:
            return self._sorted
        # "0" is the character after "/".
        return self._sorted[bisect_left(self._sorted, folder + "/") : bisect_left(self._sorted, folder + "0")]

    def _escape(self, path: str) -> RenderError:
        if path not in self._targets:
            return RenderError(f"{path} leads outside the repository")
        return RenderError(
            f"the symlink {path} -> {self._targets[path]} is absolute or leads outside the repository, "
            "so nothing in this commit is rendered"
        )
