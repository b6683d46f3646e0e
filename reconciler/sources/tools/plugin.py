"""A source that a config management plugin renders."""

import os
import re
import stat
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
from anyio import to_thread

from reconciler.model.errors import InvalidSpecError, LockstepError, RenderError
from reconciler.sources.tools import paths
from reconciler.sources.tools.context import Context, Inputs, Recipe, expand, git_access
from reconciler.sources.tools.known_inputs import Reads
from reconciler.sources.tools.manifests import objects_from_output
from reconciler.sources.tools.plugin_config import Command, Installed, Plugin
from reconciler.sources.tools.spec import PluginParameter, PluginSpec
from reconciler.sources.tools.toolbox import ExpectedError, ToolRunner


@dataclass
class PluginRecipe:
    """A discovery command needs the files on disk, so the choice among `candidates` waits until `generate`."""

    inputs: Inputs
    context: Context
    env: dict[str, str]
    candidates: list[Plugin]
    otherwise: Recipe | LockstepError
    source_type: str = "Plugin"

    @property
    def may_decline(self) -> bool:
        return all(map(_discovers_by_command, self.candidates))

    async def generate(self, root: Path, refs: Mapping[str, Path], scratch: Path) -> list[bytes]:
        runner = self.context.runner(root, scratch)
        for plugin in self.candidates:
            if await self._accepts(plugin, runner):
                return await self._render(plugin, runner)
        if isinstance(self.otherwise, LockstepError):
            raise self.otherwise
        self.source_type = self.otherwise.source_type
        return await self.otherwise.generate(root, refs, scratch)

    async def _accepts(self, plugin: Plugin, runner: ToolRunner) -> bool:
        if not _discovers_by_command(plugin):
            return True
        try:
            output = await self._run(plugin, {"discover": plugin.settings.discover.find}, runner, self.env, expected="")
            return bool(output.strip(b"\n"))
        except ExpectedError:  # such as grep's way to say no. One that hangs, is killed or is missing is an error
            return False

    async def _render(self, plugin: Plugin, runner: ToolRunner) -> list[bytes]:
        settings = plugin.settings
        if not settings.preserve_file_mode:
            await to_thread.run_sync(_drop_execute_permissions, runner.root)
        env = self.env | (await git_access(self.context, runner.scratch) if settings.provide_git_creds else {})
        init = {"init": settings.init} if settings.init.command else {}
        output = await self._run(plugin, init | {"generate": settings.generate}, runner, env)
        return await runner.parsed(objects_from_output(output, f"plugin {plugin.name}"), self._reads(env))

    def _reads(self, env: dict[str, str]) -> Reads:
        variables = [(name, value) for name, value in env.items() if name not in self.context.build_env]
        return Reads([self.context.path], variables, complete=False)

    async def _run(
        self,
        plugin: Plugin,
        steps: dict[str, Command],
        runner: ToolRunner,
        env: dict[str, str],
        expected: str | None = None,
    ) -> bytes:
        commands = {f"plugin {plugin.name}: {name}": [*step.command, *step.args] for name, step in steps.items()}
        reads = self._reads(env)
        # The plugin's folder stands in for the image of a sidecar: programs in it are found first.
        return await runner.run(
            commands, reads=reads, folder=self.context.path, env=env, search_first=plugin.folder, expected=expected
        )


async def prepare_plugin(context: Context) -> Recipe:
    """For a source that has a `plugin` block."""
    installed = await context.toolbox.plugins(context.options.plugins)
    if not (name := (context.source.plugin or PluginSpec()).name):
        refusal = RenderError("no plugin's discovery rule matches")
        return _recipe(context, installed, await _discovered(context, installed), refusal)
    plugin = next((plugin for plugin in installed.plugins if plugin.name == name), None)
    if plugin is None:
        known = ", ".join(plugin.name for plugin in installed.plugins) or "none, see --plugins"
        raise InvalidSpecError(
            "; ".join([f"the plugin {name} is not installed (installed: {known})", *installed.broken])
        )
    refusal = RenderError(f"the discovery rule of the plugin {name} does not match {context.path or '.'}")
    return _recipe(context, installed, [] if await _has_files(plugin, context) is False else [plugin], refusal)


async def discover_plugin(context: Context, otherwise: Callable[[], Awaitable[Recipe]]) -> Recipe:
    """For a source that names no tool."""
    installed = await context.toolbox.plugins(context.options.plugins)
    if not (candidates := await _discovered(context, installed)):
        return await otherwise()
    try:
        return _recipe(context, installed, candidates, await otherwise())
    except LockstepError as error:  # it counts only if no plugin takes the source
        return _recipe(context, installed, candidates, error)


def _recipe(
    context: Context, installed: Installed, candidates: list[Plugin], otherwise: Recipe | LockstepError
) -> PluginRecipe:
    if not candidates and isinstance(otherwise, LockstepError):
        raise otherwise
    env = installed.variables | _variables(context)
    fallback = Inputs(None) if isinstance(otherwise, LockstepError) else otherwise.inputs
    fingerprint = {
        "env": env,
        "plugins": [(each.name, msgspec.to_builtins(each.settings), each.stamps) for each in candidates],
        "otherwise": fallback.fingerprint,
    }
    return PluginRecipe(Inputs(None, fallback.ref_paths, fingerprint), context, env, candidates, otherwise)


async def _discovered(context: Context, installed: Installed) -> list[Plugin]:
    """Those to ask in order, up to the first whose files are there."""
    if installed.broken:  # it might have claimed this source, and another tool would then render the wrong objects
        raise RenderError(f"plugin discovery is not possible: {installed.broken[0]}")
    candidates = []
    for plugin in installed.plugins:
        if _discovers_by_command(plugin):
            candidates.append(plugin)
        elif await _has_files(plugin, context):
            return [*candidates, plugin]
    return candidates


async def _has_files(plugin: Plugin, context: Context) -> bool | None:
    """None if the plugin names no files."""
    rule = plugin.settings.discover
    if not (pattern := rule.file_name or rule.find.glob):
        return None
    folder = re.sub(r"[*?\[{\\]", r"\\\g<0>", context.path)
    return bool(await paths.find(context.tree, paths.join(folder, pattern.lstrip("/")), folders=True))


def _discovers_by_command(plugin: Plugin) -> bool:
    rule = plugin.settings.discover
    return bool(rule.find.command) and not (rule.file_name or rule.find.glob)


def _variables(context: Context) -> dict[str, str]:
    capabilities = context.capabilities()
    env = context.build_env | {
        "KUBE_VERSION": capabilities.kube_version,
        "KUBE_API_VERSIONS": ",".join(capabilities.api_versions),
    }
    if (spec := context.source.plugin) is None:
        return env
    env |= {f"ARGOCD_ENV_{variable.name}": expand(variable.value, env) for variable in spec.env}
    env["ARGOCD_APP_PARAMETERS"] = msgspec.json.encode(spec.parameters or None, order="deterministic").decode()
    for parameter in spec.parameters:
        env |= _parameter_variables(parameter)
    return env


def _parameter_variables(parameter: PluginParameter) -> dict[str, str]:
    values = {} if parameter.string is None else {"": parameter.string}
    values |= {f"_{key}": value for key, value in (*(parameter.map or {}).items(), *enumerate(parameter.array or ()))}
    return {re.sub(r"[^A-Z0-9_]", "_", f"PARAM_{parameter.name}{key}".upper()): value for key, value in values.items()}


def _drop_execute_permissions(root: Path) -> None:
    for folder, _, names in os.walk(root):
        for name in names:
            path = Path(folder, name)
            if stat.S_ISREG(mode := path.lstat().st_mode) and mode & 0o111:
                path.chmod(0o644)
