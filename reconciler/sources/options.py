"""The settings that apply to every render, and the limits on what the renderer uses."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from reconciler.model.errors import LockstepError
from reconciler.model.objects import comma_list
from reconciler.model.times import parse_duration

MIB = 1024 * 1024
_BUILD_OPTIONS = "kustomize.buildOptions"
_KUSTOMIZE_PATH = "kustomize.path."


@dataclass(frozen=True)
class RenderOptions:
    plugins: Path | None = None  # holds */plugin.yaml
    helm_enabled: bool = True
    kustomize_enabled: bool = True
    jsonnet_enabled: bool = True
    values_file_schemes: tuple[str, ...] = ("https", "http")
    # By `kustomize.version` of a source. "" is the default version.
    kustomize_build_options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    kustomize_paths: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 90  # seconds, for each run of a tool
    max_output: int = 100 * MIB  # bytes, for each run of a tool
    max_directory_size: int = 10 * MIB  # bytes of YAML and JSON in a directory source
    mask_messages: bool = True  # False only where a user renders their own checkout

    @classmethod
    def from_settings(cls, argocd_cm_data: Mapping[str, str], plugins: Path | None) -> Self:
        data = argocd_cm_data
        return cls(
            plugins=plugins,
            timeout=_timeout(cls.timeout),
            helm_enabled=_enabled(data, "helm.enable"),
            kustomize_enabled=_enabled(data, "kustomize.enable"),
            jsonnet_enabled=_enabled(data, "jsonnet.enable"),
            values_file_schemes=tuple(comma_list(data.get("helm.valuesFileSchemes", "https, http"))),
            kustomize_build_options={
                key.removeprefix(_BUILD_OPTIONS).removeprefix("."): tuple(value.split())
                for key, value in data.items()
                if key == _BUILD_OPTIONS or key.startswith(_BUILD_OPTIONS + ".")
            },
            kustomize_paths={
                key.removeprefix(_KUSTOMIZE_PATH): value.strip()
                for key, value in data.items()
                if key.startswith(_KUSTOMIZE_PATH)
            },
        )


def _timeout(default: float) -> float:
    try:
        return parse_duration(os.environ.get("ARGOCD_EXEC_TIMEOUT") or "0") or default
    except ValueError as error:
        raise LockstepError(f"ARGOCD_EXEC_TIMEOUT: {error}") from None


def _enabled(data: Mapping[str, str], key: str) -> bool:
    return data.get(key, "") in ("", "true")


@dataclass(frozen=True)
class Limits:
    renders: int = min(8, max(2, os.cpu_count() or 1))  # at once
    git_commands: int = 16  # at once
    slot_grace_period: float = 3  # seconds after which a render or command no longer counts against those two
    list_timeout: float = 30
    fetch_timeout: float = 600
    renderer_timeout: float = 20  # for an answer of `lockstep renderer`, besides the time that its tool may take
    clone_bytes: int = 10 << 30  # all clones together
    export_bytes: int = 1 << 30  # the files of one render
