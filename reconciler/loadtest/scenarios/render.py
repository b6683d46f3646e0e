"""The renderer, in this process and with no cluster, against the bare call of each tool."""

import os
import statistics
import time
from pathlib import Path
from unittest import mock

import anyio

from cache.manifests import open_manifest_cache
from reconciler.loadtest.clusters import start_git_and_redis
from reconciler.loadtest.errors import LoadTestError
from reconciler.loadtest.results import Outcome
from reconciler.loadtest.tools import Tools
from reconciler.loadtest.trial import RunConfig
from reconciler.loadtest.workloads import App, Tool, web_service
from reconciler.model.render import RenderRequest
from reconciler.sandbox.processes import Workspace, run_program
from reconciler.sources.options import RenderOptions
from reconciler.sources.renderer import Renderer

_TOOLS: tuple[Tool, ...] = ("helm", "kustomize")


async def render(config: RunConfig, outcome: Outcome) -> None:
    services = max(1, outcome.size("objects", config.sizes.objects, 100) // 5)
    samples = outcome.size("samples", config.sizes.samples, 9)
    contents = [obj for index in range(services) for obj in web_service(f"web-{index}", 1)]
    # The first app of each tool is not timed: it pays for the fetch, and for loading the tool from disk.
    apps = {tool: [App(f"{tool}-{n}", "default", contents, tool) for n in range(samples + 1)] for tool in _TOOLS}
    with Workspace() as workspace:
        git, redis = await start_git_and_redis(workspace, config.binaries)
        repo = git.create("render")
        repo.commit({path: text for each in apps.values() for app in each for path, text in app.files().items()})
        checkout = repo.clone(workspace.folder / "checkout").folder
        tools = Tools(workspace.folder / "tools", config.binaries.folder, (*_TOOLS, "git"))
        outcome.figures["warm_processes"] = 0
        with mock.patch.dict(os.environ, PATH=tools.path):
            async with (
                open_manifest_cache(redis.url, os.urandom(32)) as cache,
                Renderer(cache, workspace.folder / "renderer", RenderOptions()) as renderer,
            ):
                for tool in _TOOLS:
                    rounds = [await _round(renderer, tools, repo.url, checkout, app) for app in apps[tool]]
                    bare, cold, warm, started = zip(*rounds[1:], strict=True)
                    medians = {"bare": bare, "cold": cold, "warm": warm}
                    outcome.figures |= {f"{tool}_{name}_ms": 1000 * statistics.median(v) for name, v in medians.items()}
                    outcome.figures[f"{tool}_ratio"] = statistics.median(cold) / statistics.median(bare)
                    outcome.figures["warm_processes"] += sum(started)


async def _round(renderer: Renderer, tools: Tools, url: str, checkout: Path, app: App) -> tuple[float, ...]:
    """The seconds of the bare call, of a cold render and of a warm one, and the processes that the last started."""
    request = RenderRequest(app.name, app.name, "default", app.namespace, ({"repoURL": url, "path": app.name},))
    revisions = await renderer.resolve(request, not_before=anyio.current_time())
    began = time.monotonic()
    output = await run_program(app.tool, "template" if app.tool == "helm" else "build", checkout / app.name)
    bare = time.monotonic() - began

    runs, began = tools.renders(), time.monotonic()
    first = await renderer.render(request, revisions)
    cold = time.monotonic() - began
    if tools.renders() != runs + 1:
        raise LoadTestError(f"a cold render ran {app.tool} {tools.renders() - runs} times")

    starts, began = len(tools.starts()), time.monotonic()
    second = await renderer.render(request, revisions)
    warm = time.monotonic() - began
    counts = {len(app.contents), len(first.sources[0].manifests), output.count(b"\nkind: ")}
    if len(counts) > 1 or first.digest != second.digest:
        raise LoadTestError(f"wrong result: the renders of {app.name} differ")
    return bare, cold, warm, len(tools.starts()) - starts
