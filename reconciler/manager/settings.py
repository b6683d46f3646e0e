"""Watches the ConfigMaps, Secrets and AppProjects of the control namespace, and keeps the `Settings` current."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

import anyio
import msgspec
import structlog

from cache.informer import Informer
from cache.store import Store
from reconciler.cluster.live_cache import metadata_of
from reconciler.kube.client import KubeClient
from reconciler.kube.resource import APP_PROJECTS, CONFIG_MAPS, SECRETS, ApiResource
from reconciler.kube.watch import ListWatch
from reconciler.model.objects import Obj, labels_of
from reconciler.settings import MAIN_SECRET, SECRET_TYPE, SETTINGS_CONFIG_MAPS, Settings, is_referable, read_settings

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Record:
    uid: str
    version: int
    terminating: bool
    setting: Obj | None  # None for an object that is no setting


def _decode(resource: ApiResource, raw: msgspec.Raw) -> tuple[str, _Record]:
    metadata = metadata_of(raw)
    setting = None
    if resource is not CONFIG_MAPS or metadata.name in SETTINGS_CONFIG_MAPS:
        setting = msgspec.json.decode(raw)
        setting["metadata"].pop("managedFields", None)
        if resource is SECRETS and not _is_setting(setting):
            setting = None
    return metadata.name, _Record(metadata.uid, int(metadata.resource_version), False, setting)


def _is_setting(secret: Obj) -> bool:
    return secret["metadata"]["name"] == MAIN_SECRET or SECRET_TYPE in labels_of(secret) or is_referable(secret)


class SettingsWatch:
    """`on_change` is first called once every kind has been listed. While a watch is down, the last settings stand."""

    def __init__(
        self, client: KubeClient, namespace: str, plugins: Path | None, on_change: Callable[[Settings], None]
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._plugins = plugins
        self._on_change = on_change
        self._stores = {kind: Store[str, _Record](self._note_change) for kind in (CONFIG_MAPS, SECRETS, APP_PROJECTS)}
        self._changed = anyio.Event()
        self._current: Settings | None = None

    async def run(self) -> NoReturn:
        async with anyio.create_task_group() as informers:
            for resource, store in self._stores.items():
                list_watch = ListWatch(self._client, resource, partial(_decode, resource), self._namespace)
                name = f"{resource.kind} in {self._namespace}"
                informers.start_soon(Informer(name, list_watch, store, lambda _: self._changed.set()).run)
            while True:
                await self._changed.wait()
                self._changed = anyio.Event()
                if self._current or not any(store.doubt for store in self._stores.values()):
                    self._publish()
        raise AssertionError("informers never return")

    def _note_change(self, _: str, old: _Record | None, new: _Record | None) -> None:
        if (old and old.setting) or (new and new.setting):
            self._changed.set()

    def _publish(self) -> None:
        config_maps, secrets, projects = (
            {name: record.setting for name, record in sorted(store.items()) if record.setting}
            for store in self._stores.values()
        )
        settings = read_settings(config_maps, list(secrets.values()), projects.values(), self._plugins)
        if settings != self._current:
            known = self._current.warnings if self._current else ()
            for problem in filter(None, (settings.fatal, *settings.warnings)):
                if problem not in known:
                    log.warning("a setting cannot be used", problem=problem)
            self._current = settings
            self._on_change(settings)
