"""Takes folders apart into batches that fit a message, and puts them together again. No symlink is followed."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from reconciler.model.errors import RenderError
from reconciler.sources.options import MIB

_BATCH_SIZE = MIB


class Entry(NamedTuple):
    path: bytes  # Git allows names that are not UTF-8
    mode: int
    content: bytes = b""  # a symlink's target, or the next piece of a file


def batches(folders: Sequence[Path]) -> Iterator[list[Entry]]:
    """Each folder is named by its position."""
    batch: list[Entry] = []
    size = 0
    for index, folder in enumerate(folders):
        for entry in _entries(folder.resolve(), str(index)):
            batch.append(entry)
            size += len(entry.path) + len(entry.content)
            if size >= _BATCH_SIZE:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _entries(top: Path, top_name: str) -> Iterator[Entry]:
    todo = [(top, top_name)]
    while todo:
        path, name = todo.pop()
        entry = Entry(os.fsencode(name), path.lstat().st_mode)
        if stat.S_ISDIR(entry.mode):
            yield entry
            todo += [(child, f"{name}/{child.name}") for child in path.iterdir()]
        elif stat.S_ISLNK(entry.mode):
            yield entry._replace(content=os.readlink(os.fsencode(path)))  # noqa: PTH115 (Path would tidy the target)
        elif stat.S_ISREG(entry.mode):
            with path.open("rb") as file:
                yield entry._replace(content=file.read(_BATCH_SIZE))
                while piece := file.read(_BATCH_SIZE):
                    yield entry._replace(content=piece)


def add(entries: Iterable[Entry], top: Path) -> None:
    try:
        for name, mode, content in entries:
            path = top / os.fsdecode(name)
            if stat.S_ISDIR(mode):
                path.mkdir(mode=mode & 0o777 | 0o700)
            elif stat.S_ISLNK(mode):
                path.symlink_to(content)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
                with os.fdopen(os.open(path, flags, mode & 0o777 | 0o600), "wb") as file:
                    file.write(content)
    except OSError as error:
        raise RenderError(f"the renderer cannot write to its work folder: {error.strerror}") from None
