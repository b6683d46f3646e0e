"""A bare clone on disk, and reading objects from it through one long-lived `git cat-file`.

An object that a commit needs and that cannot be read marks the clone as damaged, and it is fetched anew. It never reads
as a missing file, which would prune that file's objects.

Objects come in batches of a few MiB. Larger ones are read one at a time across all clones, so that many apps with large
files cannot exhaust memory together.
"""

import os
import re
import subprocess
from collections.abc import Hashable, Mapping, Sequence, Sized
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import anyio
from anyio import to_thread
from anyio.abc import Process
from anyio.lowlevel import RunVar
from anyio.streams.buffered import BufferedByteReceiveStream
from cachetools import LRUCache

from cache.batches import Batches
from reconciler.model.errors import RenderError
from reconciler.sources.git.command import MAX_OUTPUT, complaint, environment, git
from reconciler.sources.workspace import Workspace

FOLDER, EXECUTABLE, SYMLINK, SUBMODULE = "40000", "100755", "120000", "160000"
MAX_FILES = 500_000
_LONGEST_SYMLINK = 4096  # as in Linux

_TREE_ENTRY = re.compile(rb"([0-7]{1,20}) ([^\0]*+)\0(.{20})", re.DOTALL)
_SPECIAL_ENTRY = re.compile(rb"\0(120000|160000) \w+ (\w+)\t([^\0]*)")
_ENTRY_WEIGHT = 250
_OBJECTS_IN_A_BATCH = 16
_LARGEST_MEMOISED = 256 * 1024
_PARSED_INLINE = 256 * 1024  # bytes of a tree, about 5,000 names; more would hold up the event loop
_BATCH_NAMES = 256  # they fit in a pipe, so that sending never waits for the answers to be read
_BATCH_BYTES = 4 << 20  # an object above this is large
_READER_LIFETIME = 300  # seconds; git grows with every pack and object that it has read
_BROKEN = (OSError, anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError, anyio.ClosedResourceError)
_large_reads: RunVar[anyio.Lock] = RunVar("large reads")


class Memo:
    """What was read from objects, by object id. An id names one content for ever, so nothing in here goes stale."""

    def __init__(self) -> None:
        self._entries: LRUCache[Hashable, tuple[Any, int]] = LRUCache(4 << 20, getsizeof=lambda entry: entry[1])
        self._in_use: WeakValueDictionary[Hashable, _Entries] = WeakValueDictionary()  # also those too large to keep

    def get(self, key: Hashable) -> Any:
        entry = self._entries.get(key)
        return entry[0] if entry else self._in_use.get(key)

    def put(self, key: Hashable, value: object, size: int) -> None:
        if isinstance(value, _Entries):
            self._in_use[key] = value
        if size <= self._entries.maxsize:
            self._entries[key] = value, size


class DamagedCloneError(Exception):
    """The clone is marked to be made anew, so another try may work. No RenderError, which a tool might excuse."""


class Entry(NamedTuple):
    mode: str
    oid: str


class _Entries(dict[str, Entry]):
    """A tree object. A plain dict cannot be referred to weakly."""


@dataclass(frozen=True)
class Commit:
    tree: str
    symlinks: Mapping[str, str]  # path: target
    submodules: Mapping[str, tuple[str, str]]  # path: URL as written, commit


class _Object(NamedTuple):
    kind: Literal["blob", "tree"]
    oid: str

    async def parse(self, content: bytes) -> Sized:
        if self.kind == "blob":
            return content
        return await to_thread.run_sync(_parse_tree, content) if len(content) > _PARSED_INLINE else _parse_tree(content)

    def remember(self, parsed: Sized, memo: Memo) -> None:
        if self.kind == "tree":
            memo.put(self, parsed, _ENTRY_WEIGHT * (len(parsed) + 1))
        elif len(parsed) <= _LARGEST_MEMOISED:
            memo.put(self, parsed, len(parsed) + _ENTRY_WEIGHT)


_Asked: TypeAlias = tuple[_Object, Memo]


class Clone:
    def __init__(self, folder: Path, workspace: Workspace) -> None:
        self.folder = folder
        self.reader = ObjectReader(folder)
        self.damaged = False
        self._workspace = workspace
        self._reading_commit = anyio.Lock(fast_acquire=True)
        self._begin_generation()

    def _begin_generation(self) -> None:
        self._generation = object()  # tells a reader of the discarded clone from a reader of its successor
        self._objects = Batches(partial(self._read_objects, self._generation), size=_OBJECTS_IN_A_BATCH, at_once=1)

    async def create(self) -> None:
        """Replaces whatever is there with an empty repository."""
        await self.discard()
        async with self._workspace.scratch() as scratch:
            completed = await git(["init", "--bare", "--quiet", "--template="], environment(scratch / "new"))
            if completed.returncode:
                raise RenderError(f"cannot make a clone in {self.folder.parent}: {complaint(completed)}")
            self.folder.parent.mkdir(exist_ok=True)
            (scratch / "new").rename(self.folder)
        self._begin_generation()
        self.damaged = False

    async def discard(self) -> None:
        self.damaged = True
        await self._workspace.discard(self.folder)
        await self.reader.close()

    async def remove_partial_packs(self) -> None:
        """A fetch that breaks off leaves what it had got, and git would keep each such file for weeks."""
        async for file in anyio.Path(self.folder, "objects", "pack").glob("tmp_*"):
            await file.unlink(missing_ok=True)

    async def shallow_commits(self) -> frozenset[str]:
        """Those whose parents have not been fetched."""
        try:
            return frozenset((await anyio.Path(self.folder, "shallow").read_text()).split())
        except FileNotFoundError:
            return frozenset()

    async def commit_gitlink(self, parent: str, files_of: str, path: str, oid: str) -> str:
        """The commit is the same each time. It gets no ref, so Git removes it in the end."""
        script = ["commit refs/scratch", "mark :1", "committer <> 0 +0000", "data 0", f"from {parent}"]
        quoted = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
        script += [
            f'M 040000 {await self._tree_of(files_of)} ""',
            f'M {SUBMODULE} {oid} "{quoted}"',
            "",
            "get-mark :1",
            "reset refs/scratch",
            "",
        ]
        completed = await git(["fast-import", "--quiet"], environment(self.folder), stdin="\n".join(script).encode())
        if completed.returncode:
            raise RenderError(f"cannot write to the clone in {self.folder.parent}: {complaint(completed)}")
        return completed.stdout.decode().strip()

    async def find_commit(self, name: str) -> str | None:
        """The full id for a full or short one, if that commit is here."""
        if self.damaged or not self.folder.exists():
            return None
        generation = self._generation
        try:
            [found] = await self.reader.read([f"{name}^{{commit}}"])
        except UnreadableError:
            self._damage(generation)
            return None
        return found[0] if found else None

    async def contents(
        self, oids: Sequence[str], generation: object = None, in_use: AsyncExitStack | None = None
    ) -> list[bytes]:
        """The content of the first objects, at least one. They belong to a commit that is here, so they must be."""
        generation = generation or self._generation
        try:
            answers = await self.reader.read(oids, in_use)
        except UnreadableError:
            raise self._damage(generation) from None
        if None in answers:
            raise self._damage(generation)
        return [answer[1] for answer in answers if answer]

    async def blob(self, oid: str, memo: Memo) -> bytes:
        content: bytes = await self._object(_Object("blob", oid), memo)
        return content

    async def tree(self, oid: str, memo: Memo) -> Mapping[str, Entry]:
        entries: Mapping[str, Entry] = await self._object(_Object("tree", oid), memo)
        return entries

    async def _object(self, wanted: _Object, memo: Memo) -> Any:
        known = memo.get(wanted)
        return await self._objects.get((wanted, memo)) if known is None else known

    async def _read_objects(self, generation: object, asked: Sequence[_Asked]) -> dict[_Asked, Any]:
        # After a commit, every app asks for the same new root at once, and the first batch brings it.
        found = {(wanted, memo): known for wanted, memo in asked if (known := memo.get(wanted)) is not None}
        missing = list(dict.fromkeys(wanted for wanted, memo in asked if (wanted, memo) not in found))
        contents = await self.contents([wanted.oid for wanted in missing], generation) if missing else []
        read = {wanted: await wanted.parse(content) for wanted, content in zip(missing, contents, strict=False)}
        for wanted, memo in asked:
            if wanted in read:
                found[wanted, memo] = read[wanted]
                wanted.remember(read[wanted], memo)
        return found

    async def commit(self, oid: str, memo: Memo) -> Commit | None:
        """None if it is not in this clone, whichever other clone may have it."""
        commit: Commit | None = None if self.damaged else memo.get((self._generation, oid))
        if commit is None:
            async with self._reading_commit:
                key = (self._generation, oid)
                if (self.damaged or (commit := memo.get(key)) is None) and await self.find_commit(oid):
                    commit = await self._read_commit(oid, memo)
                    memo.put(key, commit, _ENTRY_WEIGHT * (2 + len(commit.symlinks) + len(commit.submodules)))
        return commit

    async def _tree_of(self, commit: str) -> str:
        [header] = await self.contents([f"{commit}^{{commit}}"])
        return header[5:45].decode()

    async def _read_commit(self, oid: str, memo: Memo) -> Commit:
        generation, tree = self._generation, await self._tree_of(oid)
        listing = await git(["ls-tree", "-r", "-z", tree], environment(self.folder))
        if listing.returncode:
            raise self._damage(generation)
        symlinks, gitlinks = {}, {}
        for mode, target, path in await to_thread.run_sync(_SPECIAL_ENTRY.findall, b"\0" + listing.stdout):
            if mode.decode() == SYMLINK:
                if len(content := await self.blob(target.decode(), memo)) > _LONGEST_SYMLINK:
                    limit = f"the limit of {_LONGEST_SYMLINK:,} bytes"
                    raise RenderError(f"the target of the symlink {os.fsdecode(path)} is longer than {limit}")
                symlinks[os.fsdecode(path)] = os.fsdecode(content)
            else:
                gitlinks[os.fsdecode(path)] = target.decode()
        declared = (await self.tree(tree, memo)).get(".gitmodules") if gitlinks else None
        return Commit(tree, symlinks, await self._submodules(declared.oid, gitlinks, memo) if declared else {})

    async def _submodules(self, declared: str, gitlinks: Mapping[str, str], memo: Memo) -> dict[str, tuple[str, str]]:
        text = await self.blob(declared, memo)
        parsed = await git(["config", "--no-includes", "--file", "-", "-z", "--list"], environment(None), stdin=text)
        if parsed.returncode:
            raise RenderError(f".gitmodules: {complaint(parsed)}")
        settings = dict(item.partition("\n")[::2] for item in os.fsdecode(parsed.stdout).split("\0"))
        sections = {
            path.rstrip("/"): key.removesuffix("path") for key, path in settings.items() if key.endswith(".path")
        }
        submodules = {}
        for path, commit in gitlinks.items():
            section = sections.get(path, "")
            if settings.get(section + "update") != "none":
                submodules[path] = (settings.get(section + "url", ""), commit)
        return submodules

    def _damage(self, generation: object) -> DamagedCloneError:
        self.damaged |= generation is self._generation
        return DamagedCloneError()


def _parse_tree(content: bytes) -> dict[str, Entry]:
    """Refuses the names that git itself would not check out: they could lead an export astray."""
    entries, position = _Entries(), 0
    while position < len(content):
        if not (found := _TREE_ENTRY.match(content, position)):  # to skip it would prune a file's objects
            raise RenderError("the repository has a malformed tree object; check it with git fsck")
        if len(entries) == MAX_FILES:
            raise RenderError(f"the repository has a folder with more than the limit of {MAX_FILES:,} files")
        (mode, raw_name, oid), position = found.groups(), found.end()
        name = os.fsdecode(raw_name)
        if name in entries or "/" in name or name.lower() in ("", ".", "..", ".git"):
            raise RenderError(f"the repository has a file with the forbidden or repeated name {name[:255]!r}")
        entries[name] = Entry(_canonical_mode(int(mode, 8)), oid.hex())
    return entries


def _canonical_mode(mode: int) -> str:
    by_type = {0o040000: FOLDER, 0o120000: SYMLINK, 0o100000: EXECUTABLE if mode & 0o100 else "100644"}
    return by_type.get(mode & 0o170000, SUBMODULE)


class UnreadableError(Exception):
    """git stopped in the middle of an answer, or would not start in this folder."""


class ObjectReader:
    def __init__(self, git_dir: Path) -> None:
        self._git_dir = git_dir
        self._lock = anyio.Lock(fast_acquire=True)
        self._running: tuple[Process, BufferedByteReceiveStream] | None = None
        self._retires_at = 0.0

    @property
    def is_open(self) -> bool:
        return self._running is not None

    async def read(self, names: Sequence[str], in_use: AsyncExitStack | None = None) -> list[tuple[str, bytes] | None]:
        """The id and content of the first names, at least one of them. None for an object that is not there.

        After a large object, no other large one is read until `in_use` closes.
        """
        if found := await self._read(names[:_BATCH_NAMES], _BATCH_BYTES):
            return found
        if not (lock := _large_reads.get(None)):
            _large_reads.set(lock := anyio.Lock())
        async with AsyncExitStack() as own:
            await (in_use or own).enter_async_context(lock)
            return await self._read(names[:1], MAX_OUTPUT)

    async def _read(self, names: Sequence[str], largest: int) -> list[tuple[str, bytes] | None]:
        async with self._lock:
            if self._running and (self._running[0].returncode is not None or anyio.current_time() >= self._retires_at):
                await self._stop()
            try:
                with anyio.fail_after(90, shield=True):  # half an answer would be read as the next caller's
                    return await self._exchange(names, largest)
            except BaseException as error:
                await self._stop()
                if isinstance(error, _BROKEN):
                    raise UnreadableError from None
                raise

    async def close(self) -> None:
        """The next read starts a new process."""
        with anyio.CancelScope(shield=True):
            async with self._lock:
                await self._stop()

    async def _exchange(self, names: Sequence[str], largest: int) -> list[tuple[str, bytes] | None]:
        process, answers = self._running = self._running or await self._start()
        assert process.stdin
        await process.stdin.send("".join(f"{name}\n" for name in names).encode())
        found: list[tuple[str, bytes] | None] = []
        total = 0
        for name in names:
            header = (await answers.receive_until(b"\n", 1024)).decode().split()
            if len(header) != 3:
                found.append(None)
                continue
            if (size := int(header[2])) > MAX_OUTPUT:
                raise RenderError(f"Git object {name} is larger than the limit of {MAX_OUTPUT >> 20} MiB for one file")
            if (total := total + size) > largest:
                await self._stop()
                break
            found.append((header[0], await answers.receive_exactly(size)))
            await answers.receive_exactly(1)
        return found

    async def _start(self) -> tuple[Process, BufferedByteReceiveStream]:
        try:
            process = await anyio.open_process(
                ["git", "cat-file", "--batch"],
                cwd="/",
                env=environment(self._git_dir),
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise RenderError(f"cannot start git: {error.strerror}") from None
        assert process.stdout
        self._retires_at = anyio.current_time() + _READER_LIFETIME
        return process, BufferedByteReceiveStream(process.stdout)

    async def _stop(self) -> None:
        if self._running:
            (process, _), self._running = self._running, None
            with anyio.CancelScope(shield=True), suppress(*_BROKEN):
                with suppress(ProcessLookupError):
                    process.kill()
                await process.aclose()
