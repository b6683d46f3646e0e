"""Reads the logs of an app's Pods and hooks.

A name from the user only picks among the Pods of the app's tree, and never goes into a request. What is read is bounded
in Pods and bytes, and is made plain text here. Nothing is kept, so one user's lines cannot reach another.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import anyio

from queues.tasks import for_each
from reconciler.explain.children import listed_apps
from reconciler.explain.log_query import LogQuery
from reconciler.explain.results import Container, Emit, LogEnd, LogLines, LogMessage, LogNote, LogStart, Step
from reconciler.explain.timeline import timeline
from reconciler.explain.tree import TreeNode
from reconciler.kube.client import TIMEOUT, KubeClient
from reconciler.kube.errors import KubeError
from reconciler.model.application import Application
from reconciler.model.errors import LockstepError
from reconciler.model.escaping import escaped_but_tabs
from reconciler.model.object_names import find_named, parse_name
from reconciler.model.objects import POD, Obj, ObjectKey, dig, mappings, number, text

MOST_PODS, MOST_CONTAINERS = 10, 20
MOST_BYTES, MOST_BYTES_FOLLOWED = 1 << 20, 16 << 20  # of one container
LONGEST_LINE = 8192  # bytes
_LONGEST_SILENCE = 4 * 3600  # of a followed container
_MOST_HOOKS, _HOOK_LINES, _HOOK_WIDTH, _HOOK_TIMEOUT = 3, 10, 500, 5
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")


def hooks_of(app: Application) -> list[Step]:
    """Those of the present or last operation, which alone knows the names that were generated."""
    line = timeline(app)
    return [step for wave in (line.waves if line else ()) for step in wave.steps if step.action == "hook"]


def choose(app: Application, roots: Sequence[TreeNode], query: LogQuery, unread: Sequence[str] = ()) -> LogStart:
    """The containers to read, of the newest Pods. `unread` says what is missing from the tree. Pure."""
    subject = app.key.name
    if query.resource:
        nodes = {node.key: node for root in roots for node in root.walk()}
        key = find_named(nodes, parse_name(query.resource), f"{{}} is not in the tree of {subject}, or no longer")
        roots, subject = [nodes[key]], str(key)
    if not (pods := _pods(roots)):
        is_hook = query.resource and (roots[0].entry.get("hook") or key in {each.ref.key for each in hooks_of(app)})
        elsewhere = ". For those of a child app, name that app" * bool(not query.resource and listed_apps(app))
        raise LockstepError(_no_pod(subject) if is_hook else f"{subject} has no Pods{elsewhere}")
    found = [each for pod in pods for each in _containers(pod)]
    if query.container:
        names = ", ".join(sorted({each.name for each, _ in found}))
        if not (found := [(each, status) for each, status in found if each.name == query.container]):
            raise LockstepError(f"{subject} has no container {query.container}, only {names}")
    if not (ran := [each for each, status in found if _has_log(status, previous=query.previous)]):
        raise LockstepError(f"no container of {subject} has {'restarted' if query.previous else 'started'}")
    newest = list(dict.fromkeys((each.namespace, each.pod) for each in ran))[:MOST_PODS]
    chosen = [each for each in ran if (each.namespace, each.pod) in newest][:MOST_CONTAINERS]
    notes = list(unread)
    if len(chosen) < len(ran):
        notes.append(f"This shows {len(chosen)} of {len(ran)} containers, of the newest Pods. Name a Pod for another.")
    return LogStart(tuple(chosen), tuple(notes))


def _no_pod(hook: object) -> str:
    return f"The hook {hook} has no Pod, so no logs: it has not run, or was deleted, as by its hook-delete-policy."


def _pods(roots: Sequence[TreeNode]) -> list[Obj]:
    pods = {node.key: node.obj for root in roots for node in root.walk() if node.key.group_kind == POD and node.obj}
    return sorted(pods.values(), key=lambda pod: text(pod, "metadata", "creationTimestamp"), reverse=True)


def _containers(pod: Obj) -> Iterator[tuple[Container, Obj]]:
    """Each with its status."""
    namespace, name = text(pod, "metadata", "namespace"), text(pod, "metadata", "name")
    for listed, reported in (("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")):
        statuses = {text(each, "name"): each for each in mappings(pod, "status", reported)}
        for each in mappings(pod, "spec", listed):
            yield Container(namespace, name, text(each, "name")), statuses.get(text(each, "name"), {})


def _has_log(status: Obj, *, previous: bool = False) -> bool:
    has_started = any(dig(status, "state", state) is not None for state in ("running", "terminated"))
    return dig(status, "lastState", "terminated") is not None or (has_started and not previous)


class Lines:
    """Cuts chunks into lines of plain text. Pure."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, chunk: bytes) -> tuple[str, ...]:
        *lines, rest = (self._rest + chunk).split(b"\n")
        self._rest = rest[: LONGEST_LINE + 1]
        return tuple(map(_plain, lines))

    def end(self) -> tuple[str, ...]:
        return self.feed(b"\n") if self._rest else ()


def _plain(line: bytes) -> str:
    said = _COLOURS.sub("", line[:LONGEST_LINE].decode(errors="replace").removesuffix("\r"))
    return escaped_but_tabs(said) + "…" * (len(line) > LONGEST_LINE)


@dataclass(frozen=True)
class LogReader:
    client: KubeClient
    start: LogStart
    query: LogQuery

    async def read(self, emit: Emit) -> None:
        """Emits what comes after `start`. A container that cannot be read gives a note, and stops no other."""
        failed = []

        async def read_one(container: Container) -> None:
            try:
                await self._read(container, emit)
            except KubeError as error:
                failed.append(container)
                await emit(LogNote(f"Cannot read the log of {container}: {error}"))

        await for_each(self.start.containers, read_one, at_once=MOST_CONTAINERS if self.query.follow else 1)
        await emit(LogEnd(failed=bool(failed)))

    async def _read(self, container: Container, emit: Emit) -> None:
        query, lines = self.query, Lines()
        left = limit = MOST_BYTES_FOLLOWED if query.follow else MOST_BYTES
        path = f"/api/v1/namespaces/{container.namespace}/pods/{container.pod}/log"
        params: dict[str, str | int] = {"container": container.name, "tailLines": query.tail, "limitBytes": limit}
        params |= {"previous": query.previous, "follow": query.follow}
        silence = _LONGEST_SILENCE if query.follow else TIMEOUT
        async with self.client.stream(path, params, accept="*/*", idle_timeout=silence, raw=True) as chunks:
            async for chunk in chunks:
                if found := lines.feed(chunk[:left]):
                    await emit(LogLines(container, found))
                if (left := left - len(chunk)) <= 0:  # a kubelet need not keep to limitBytes
                    break
        if found := lines.end():
            await emit(LogLines(container, found))
        if left <= 0:
            await emit(LogNote(f"The log of {container} is cut off after {limit >> 20} MiB, before its newest lines."))


async def last_lines(client: KubeClient, hooks: Sequence[TreeNode], notes: list[str]) -> tuple[LogLines, ...]:
    """For each failed hook, those of the container that failed last."""
    read: dict[Container, tuple[str, ...]] = {}

    async def keep(message: LogMessage) -> None:
        if isinstance(message, LogLines):
            lines = (line[:_HOOK_WIDTH] + "…" * (len(line) > _HOOK_WIDTH) for line in message.lines)
            read[message.container] = (*read.get(message.container, ()), *lines)[-_HOOK_LINES:]
        elif isinstance(message, LogNote):
            notes.append(message.text)

    chosen = []
    for hook in hooks[:_MOST_HOOKS]:
        ran = [each for pod in _pods([hook]) for each in _containers(pod) if _has_log(each[1])]
        if ran:
            chosen.append(max(ran, key=lambda each: _has_failed(each[1]))[0])
        elif _runs_pods(hook.key) and not _pods([hook]):
            notes.append(_no_pod(hook.key))
    with anyio.move_on_after(_HOOK_TIMEOUT) as deadline:
        await LogReader(client, LogStart(tuple(chosen)), LogQuery(tail=_HOOK_LINES)).read(keep)
    if deadline.cancelled_caught:
        notes.append("Reading the log of a failed hook takes too long.")
    return tuple(LogLines(container, lines) for container, lines in read.items())


def _has_failed(status: Obj) -> bool:
    return any(number(status, state, "terminated", "exitCode") for state in ("state", "lastState"))


def _runs_pods(key: ObjectKey) -> bool:
    return key.group_kind in (POD, ("batch", "Job"))
