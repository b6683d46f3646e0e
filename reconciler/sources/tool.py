"""The interface between the renderer and the tools (directory, Helm, Kustomize, plugins).

A tool first reads a `Tree` and returns a `Recipe`, whose `Inputs` say what the render depends on. Only on a cache miss
are those inputs written to disk and the recipe run.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from reconciler.model.errors import RenderError
from reconciler.model.objects import Obj


class OutsideRepositoryError(RenderError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} leads outside the repository")


class Tree(Protocol):
    """One revision of a repository, or a local folder. Paths are normalised, POSIX, from its root ("" is the root)."""

    async def read(self, path: str) -> bytes | None:
        """A file's content, following symlinks within the tree. None if there is no such file."""

    async def is_dir(self, path: str) -> bool: ...

    async def files(self, path: str) -> Sequence[str]:
        """Every file at or below `path`, sorted."""


@dataclass(frozen=True)
class Inputs:
    """Everything that one source's render depends on. The engine makes the cache key from this."""

    # Files and folders of the source's own tree. The tool sees no others. None is the whole commit.
    paths: frozenset[str] | None
    # The same for the trees behind `$ref`, by name.
    ref_paths: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Every other input as JSON: options after variable expansion, tool version, capabilities where they matter.
    fingerprint: object = None


class Recipe(Protocol):
    """One source, detected and ready to render."""

    @property
    def source_type(self) -> str:
        """Final only after `generate`, where a plugin's discovery command has a say."""

    @property
    def inputs(self) -> Inputs: ...

    async def generate(self, root: Path, refs: Mapping[str, Path], scratch: Path) -> list[Obj]:
        """Renders from `root`, a private export of the inputs that the tool may change. Raises RenderError."""
