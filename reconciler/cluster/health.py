"""Judges an object by the user's script for its kind, or else by the built-in rules."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import anyio.to_thread

from reconciler.cluster.lua.protocol import Reply
from reconciler.cluster.lua.runner import ScriptRunner
from reconciler.health import Assessment, assess
from reconciler.health.crd import UNKNOWN_SCHEMA, StatusSchema
from reconciler.health.fields import unknown
from reconciler.health.generation import lag, observed_generation
from reconciler.health.rules import SCRIPT, holds_wave, terminating
from reconciler.health.scripts import Script, ScriptBook, Scripts, scripts_in_map, with_single_keys
from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import GroupKind, Obj, kind_of


class HealthChecker:
    def __init__(self, scripts_dir: Path | None = None) -> None:
        self.problems: tuple[str, ...] = ()
        self._scripts_dir = scripts_dir
        self._book = ScriptBook()
        self._last_good_map: Scripts = {}
        self._runner = ScriptRunner()

    async def __aenter__(self) -> Self:
        if self._scripts_dir:
            folder = await anyio.to_thread.run_sync(_read_folder, self._scripts_dir)
            self._book = ScriptBook(self._book.configured, folder)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.aclose()

    def configure(self, argocd_cm_data: Mapping[str, str]) -> bool:
        """Returns whether the scripts or the problems changed."""
        problems = []
        try:
            self._last_good_map = scripts_in_map(argocd_cm_data)
        except InvalidSpecError as error:
            problems.append(str(error))  # dropping the scripts would let waves pass that they hold back
        configured, more = with_single_keys(self._last_good_map, argocd_cm_data)
        before = self._book, self.problems
        self._book, self.problems = ScriptBook(configured, self._book.folder), (*problems, *more)
        return before != (self._book, self.problems)

    def has_script(self, group_kind: GroupKind) -> bool:
        return self._book.find(group_kind) is not None

    async def assess(self, obj: Obj, schema: StatusSchema = UNKNOWN_SCHEMA) -> Assessment:
        script = self._book.find(kind_of(obj))
        if script is None or terminating(obj):
            return assess(obj, schema)
        reply = await self._runner.run(script, obj)
        if reply.error:
            error = f"The health script for {kind_of(obj)} failed: {reply.error}"
            return Assessment(unknown(error), SCRIPT, error=error)
        health = _verdict(reply, script, obj)
        return Assessment(health, SCRIPT, holds_wave=holds_wave(kind_of(obj), health))


def _verdict(reply: Reply, script: Script, obj: Obj) -> Health | None:
    if reply.status is None:
        return None
    try:
        health = Health(HealthStatus(reply.status), reply.message)
    except ValueError:
        return unknown(f"The health script returned the status {reply.status!r}, which does not exist")
    # These two end a wave, so they must be about the present spec. A script that reads the field sees to that itself.
    if health.status in (HealthStatus.HEALTHY, HealthStatus.DEGRADED) and "observedGeneration" not in script.source:
        return lag(obj, observed_generation(obj)) or health
    return health


def _read_folder(root: Path) -> Scripts:
    if not root.is_dir():
        raise LockstepError(f"the folder of health scripts, {root}, does not exist")
    scripts = {}
    for path in (*root.glob("*/health.lua"), *root.glob("*/*/health.lua")):
        try:
            source = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise LockstepError(f"cannot read {path}: {error.strerror}") from None
        scripts[path.parent.relative_to(root).as_posix()] = Script(source, open_libs=True)
    return scripts
