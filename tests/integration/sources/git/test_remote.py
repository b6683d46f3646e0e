"""Rendering through a real `lockstep renderer` process."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
from structlog.testing import capture_logs

from reconciler.generators.templates import StringMap, Syntax, TemplateError, expand
from reconciler.model.errors import RenderError, RepositoryUnavailableError
from reconciler.sandbox.git import Executable, Symlink
from reconciler.sources.options import Limits, RenderOptions
from reconciler.sources.process import DeadlineError, OutputLimitError
from tests.support.chartservers import chart_files
from tests.support.controller import open_world
from tests.support.engine import app, app_of, config_map, credentials, latest, names, open_renderer
from tests.support.gitservers import basic
from tests.support.waiting import eventually

PLUGIN = """kind: ConfigManagementPlugin
metadata: {name: script}
spec:
  preserveFileMode: true
  provideGitCreds: true
  discover: {find: {command: [ls, run]}}
  init: {command: [touch, initialized]}
  generate: {command: [./run]}
"""
CHART = {f"chart/{name}": text for name, text in chart_files("web").items()}


def script(text, name="script"):
    """An app for the plugin. What `text` prints becomes the ConfigMap's `out`."""
    manifest = f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{out: '$out'}}}}"
    return {"app/run": Executable(f'#!/bin/sh\nset -e\nout=$({text})\necho "{manifest}"\n')}


def printed(render):
    return next(render.objects())["data"]["out"]


class RendererProcess:
    def __init__(self, folder):
        self.socket, self.work, self.plugins = folder / "socket", folder / "work", folder / "plugins"
        (self.plugins / "script").mkdir(parents=True)
        (self.plugins / "script/plugin.yaml").write_text(PLUGIN)
        self.command = [sys.executable, "-m", "reconciler.cli", "renderer", f"--socket={self.socket}"]

    def start(self):
        env = {"PATH": os.environ["PATH"], "LOCKSTEP_PLUGIN_ENV_STORE": "vault", "NO_PROXY": "127.0.0.1"}
        command = [*self.command, f"--work-dir={self.work}", f"--plugins={self.plugins}"]
        self.process = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)
        assert "listening" in self.process.stderr.readline()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(how)
        return self.process.communicate()[1]

    def is_tidy(self):
        return not list(self.work.glob("*/scratch/*"))


@contextmanager
def running_renderer():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders can be too long for a socket
        process = RendererProcess(Path(folder))
        process.start()
        try:
            yield process
        finally:
            log = process.stop()
        assert not log


@pytest.fixture(scope="module")
def shared(binaries):
    with running_renderer() as process:
        yield process


@pytest.fixture
def own(binaries):
    with running_renderer() as process:
        yield process


@pytest.fixture
async def remote(shared, tmp_path):
    async with open_renderer(tmp_path / "controller", remote=shared.socket) as running:
        yield running


def has_ended(pid_file):
    status = Path(f"/proc/{pid_file.read_text().strip()}/stat")
    try:
        return status.read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


async def test_go_templates_are_evaluated_there(shared, remote, started):
    params, syntax = [{"name": "A_b", "labels": StringMap()}], Syntax(go=True)
    assert await expand(remote, '{{ normalize .name }}{{ index .labels "x" }}', params, syntax) == ["a-b"]
    with pytest.raises(TemplateError, match="more than the limit of 1 GiB of memory"):
        await expand(remote, '{{ repeat 2000000000 "x" | len }}', params, syntax)
    assert not started
    await eventually(shared.is_tidy)


async def test_every_source_type_renders_as_in_process_and_starts_no_tool_here(
    shared, remote, new_repo, tmp_path, started
):
    with_dependency = chart_files(
        "top", dependencies=[{"name": "web", "version": "*", "repository": "file://../chart"}]
    )
    repo = new_repo(
        CHART
        | {f"top/{name}": text for name, text in with_dependency.items()}
        | script("ls initialized")
        | {
            "plain/a.yaml": config_map("plain"),
            "overlay/kustomization.yaml": {"resources": ["a.yaml"]},
            "overlay/a.yaml": config_map("overlay"),
            "jsonnet/a.jsonnet": "import '../lib/link.libsonnet'",
            "lib/link.libsonnet": Symlink("map.libsonnet"),
            "lib/map.libsonnet": "{apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'jsonnet'}}",
            "prod.yaml": "greeting: from a ref",
        }
    )
    request = app_of(
        *({"repoURL": repo.url, "path": path} for path in ("plain", "jsonnet", "top", "app")),
        {"repoURL": repo.url, "path": "overlay", "kustomize": {"namePrefix": "my-"}},
        {"repoURL": repo.url, "path": "chart", "helm": {"valueFiles": ["$values/prod.yaml"]}},
        {"repoURL": repo.url, "ref": "values"},
    )
    render = await latest(remote, request)
    assert {command[0] for command in started} == {"git"}
    assert names(render) == ["plain", "jsonnet", "web", "top", "script", "my-overlay", "web"]
    async with open_renderer(tmp_path / "local", plugins=shared.plugins) as local:
        expected = await latest(local, request)
    assert [(each.source_type, each.manifests) for each in render.sources] == [
        (each.source_type, each.manifests) for each in expected.sources
    ]
    await eventually(shared.is_tidy)


async def test_a_tool_sees_the_renderers_variables_and_files_only(shared, remote, new_repo, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_PLUGIN_ENV_OF_THE_CONTROLLER", "set")
    repo = new_repo(script("echo $STORE ${OF_THE_CONTROLLER:-unset} $PWD $HOME"))
    store, other, *folders = printed(await latest(remote, app(repo.url))).split()
    assert (store, other) == ("vault", "unset")
    assert [Path(folder).is_relative_to(shared.work.resolve()) for folder in folders] == [True, True]


async def test_large_empty_and_oddly_named_files_arrive_whole(remote, new_repo):
    files = {"app/large": os.urandom(3 << 20) + b"end", "app/empty": b"", "app/é 'x": "odd"}
    repo = new_repo(files | script("echo $(wc -c <large) $(tail -c3 large) $(wc -c <empty) $(cat *x)"))
    assert printed(await latest(remote, app(repo.url))) == f"{(3 << 20) + 3} end 0 odd"


async def test_links_that_a_tool_leaves_are_not_followed(shared, remote, new_repo, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    (kept / "file").write_text("mine")
    repo = new_repo(script(f'rm -r "$HOME"; ln -s {kept} "$HOME"; ln -s {kept} link'))
    assert names(await latest(remote, app(repo.url))) == ["script"]
    await eventually(shared.is_tidy)
    assert [(file.name, file.read_text()) for file in kept.iterdir()] == [("file", "mine")]


async def test_a_remote_base_gets_the_credentials_and_the_trust_of_its_source(remote, new_repo, https):
    base = new_repo({"kustomization.yaml": "resources: [a.yaml]", "a.yaml": config_map("private")})
    own = new_repo({"app/kustomization.yaml": {"resources": [https.private(base, basic("ci", "right"))]}})
    url = https.private(own, basic("ci", "right"))
    remote.configure(credentials=credentials({"url": url, "username": "ci", "password": "right"}, ca=https.ca))
    assert names(await latest(remote, app(url))) == ["private"]


@pytest.mark.parametrize(
    ("files", "fields"),
    [
        ({"app/kustomization.yaml": {"resources": ["gone.yaml"]}}, {}),
        ({"app/a.jsonnet": "error 'no'"}, {}),
        (CHART | {"chart/bad.yaml": "a: ["}, {"path": "chart", "helm": {"valueFiles": ["bad.yaml"]}}),
        (script("echo $PWD/file is wrong >&2; false"), {}),
        (script("true"), {"kustomize": {"version": "v1"}}),
    ],
)
async def test_a_failure_reads_as_it_does_in_process(shared, remote, new_repo, tmp_path, files, fields):
    request, errors = app(new_repo(files).url, **fields), []
    async with open_renderer(tmp_path / "local") as local:
        for renderer in (local, remote):
            renderer.configure(options=RenderOptions(plugins=shared.plugins, kustomize_paths={"v1": "/nowhere"}))
            with pytest.raises(RenderError) as caught:
                await latest(renderer, request)
            errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    ("text", "options", "error"),
    [("sleep 600", {"timeout": 0.5}, DeadlineError), ("yes >&3", {"max_output": 1000}, OutputLimitError)],
)
async def test_the_limits_of_a_tool_hold(remote, new_repo, text, options, error):
    remote.configure(options=RenderOptions(**options))
    with pytest.raises(error, match=r"plugin script: .* was stopped"):
        await latest(remote, app(new_repo({"app/run": Executable(f"#!/bin/sh\nexec 3>&1\n{text}")}).url))


async def test_a_hung_tool_delays_no_other_and_ends_when_its_render_is_cancelled(shared, remote, new_repo, tmp_path):
    pid = tmp_path / "pid"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(latest, remote, app(new_repo(script(f"sleep 600 & echo $! >{pid}; wait")).url))
        await eventually(lambda: pid.exists() and pid.read_text())
        assert names(await latest(remote, app(new_repo(CHART).url, "chart"))) == ["web"]
        tasks.cancel_scope.cancel()
    await eventually(lambda: has_ended(pid) and shared.is_tidy())


async def test_a_renderer_that_goes_away_fails_only_the_runs_of_tools_until_it_is_back(own, new_repo, tmp_path):
    pid = tmp_path / "pid"
    repo = new_repo(CHART | {"plain/a.yaml": config_map("plain")} | script(f"sleep 600 & echo $! >{pid}; wait"))
    chart, plain = (
        app(repo.url, "chart", helm={"releaseName": "a"}),
        app(repo.url, "plain", directory={"recurse": True}),
    )

    async def stop_in_mid_run():
        await eventually(lambda: pid.exists() and pid.read_text())
        assert not await anyio.to_thread.run_sync(own.stop)

    async with open_renderer(tmp_path / "controller", remote=own.socket) as renderer:
        await latest(renderer, chart)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stop_in_mid_run)
            with pytest.raises(RepositoryUnavailableError, match="closed the connection"):
                await latest(renderer, app(repo.url))
        assert own.process.returncode == 0
        await eventually(lambda: has_ended(pid))

        assert names(await latest(renderer, chart)) + names(await latest(renderer, plain)) == ["web", "plain"]
        with pytest.raises(RepositoryUnavailableError, match="cannot be reached"):
            await latest(renderer, chart, fresh=True)
        own.start()
        assert names(await latest(renderer, chart, fresh=True)) == ["web"]


async def test_a_renderer_that_never_answered_is_not_taken_to_have_no_plugins(own, repo, tmp_path):
    own.process.send_signal(signal.SIGSTOP)
    async with open_renderer(
        tmp_path / "controller", remote=own.socket, limits=Limits(renderer_timeout=0.2)
    ) as renderer:
        with pytest.raises(RepositoryUnavailableError, match="does not answer"):
            await latest(renderer, app(repo.url))


@pytest.mark.slow
async def test_a_crashed_renderer_deletes_nothing_and_the_app_goes_on_after_its_restart(
    own, kube, git_repo, fault_proxy
):
    async with open_world(kube, git_repo, fault_proxy, renderer_socket=own.socket) as world:
        deployed = await world.app(CHART, source={"path": "chart"})
        await deployed.synced()
        own.stop(signal.SIGKILL)
        revision = await deployed.push({"chart/values.yaml": "greeting: changed"})
        await deployed.condition("ComparisonError", "the renderer at")
        own.start()
        await deployed.synced(revision)
        assert (await world.get("ConfigMap", "web"))["data"]["greeting"] == "changed"
        assert "DELETE" not in {request.method for request in world.writes()}


async def test_a_replica_takes_no_lease_and_is_not_ready_until_its_renderer_answers(own, kube, git_repo, fault_proxy):
    own.stop()
    async with open_world(kube, git_repo, fault_proxy, start=False, renderer_socket=own.socket) as world:
        with capture_logs() as logs:
            await world.controller.start()
            await eventually(lambda: "waiting for the renderer" in [line["event"] for line in logs])
        service = world.controller.manager
        await eventually(lambda: service.not_ready == "the renderer has not answered yet")
        assert not service.liveness().stuck
        assert await kube.list("Lease", world.home) == []
        own.start()
        await eventually(lambda: service.ownership.terms and not service.not_ready)


def test_the_command_checks_a_socket_and_leaves_one_in_use_alone(shared):
    def run(*more):
        done = subprocess.run([*shared.command, *more], capture_output=True, text=True, timeout=120)
        return done.returncode, done.stderr

    assert run() == (1, f"lockstep: another renderer is listening on {shared.socket}\n")
    assert run("--check") == (0, "")
    code, error = run("--check", f"--socket={shared.socket}-none")
    assert code == 1 and "cannot be reached: No such file" in error
