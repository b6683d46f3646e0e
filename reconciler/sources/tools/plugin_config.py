"""Config management plugins as the operator installs them: one `plugin.yaml` in each folder."""

import os
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from reconciler.model.errors import RenderError
from reconciler.sources.tools.spec import Fields, convert, file_fields
from reconciler.sources.yamlread import read_mapping

_VARIABLE_PREFIX = "LOCKSTEP_PLUGIN_ENV_"


class Command(Fields, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class Find(Command, frozen=True):
    glob: str = ""


class Discover(Fields, frozen=True):
    file_name: str = ""
    find: Find = Find()


class Settings(Fields, frozen=True):
    generate: Command
    version: str | float = ""
    init: Command = Command()
    discover: Discover = Discover()
    parameters: Any = None  # announcements for a user interface; they do not reach the commands
    preserve_file_mode: bool = False
    provide_git_creds: bool = False


class _Metadata(msgspec.Struct):
    name: str


class _File(msgspec.Struct):
    kind: Literal["ConfigManagementPlugin"]
    metadata: _Metadata
    spec: Settings


class Plugin(NamedTuple):
    name: str  # with its version, as Applications name it
    folder: str
    settings: Settings
    stamps: tuple[tuple[str, int, int], ...] = ()  # tell when a script beside plugin.yaml has changed


class Installed(NamedTuple):
    plugins: list[Plugin]  # in the order of discovery
    broken: list[str]  # a message for each file that cannot be read
    variables: dict[str, str]  # what the operator hands to plugins on purpose, such as the address of a secret store


def installed(folder: Path | None) -> Installed:
    given = sorted(name for name in os.environ if name.startswith(_VARIABLE_PREFIX))
    variables = {name.removeprefix(_VARIABLE_PREFIX): os.environ[name] for name in given}
    if folder is None:
        return Installed([], [], variables)
    if not folder.is_dir():
        raise RenderError(f"the plugin folder {folder} does not exist")
    plugins, broken = [], []
    # A mounted ConfigMap keeps second copies in folders whose names start with dots.
    for file in sorted(folder.absolute().glob("[!.]*/plugin.yaml")):
        try:
            plugins.append(_parse(file, file.read_bytes())._replace(stamps=_stamps(file.parent)))
        except OSError as error:
            broken.append(f"{file}: {error.strerror}")
        except RenderError as error:
            broken.append(str(error))
    return Installed(sorted(plugins, key=lambda plugin: plugin.name), broken, variables)


def _stamps(folder: Path) -> tuple[tuple[str, int, int], ...]:
    stamps = []
    for path in sorted(folder.glob("[!.]*")):
        with suppress(OSError):
            if path.name != "plugin.yaml" and stat.S_ISREG((status := path.stat()).st_mode):
                stamps.append((path.name, status.st_size, int(status.st_mtime)))
    return tuple(stamps)


@lru_cache(maxsize=256)
def _parse(file: Path, content: bytes) -> Plugin:
    fields, _ = file_fields(read_mapping(content, str(file)), _File)
    parsed = convert(fields, _File, str(file), RenderError)
    if not parsed.spec.generate.command:
        raise RenderError(f"{file}: spec.generate.command is empty")
    version = parsed.spec.version
    suffix = f"-{version:g}" if isinstance(version, float) else version and f"-{version}"
    return Plugin(parsed.metadata.name + suffix, str(file.parent), parsed.spec)
