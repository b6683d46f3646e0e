import json
import sys

import pytest

from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.render import Capabilities
from reconciler.sources.options import RenderOptions

SHOW_ENV = """import json, os
print(json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "env"}, "data": dict(os.environ)}))"""


def shell(script):
    return {"command": ["sh", "-c"], "args": [script]}


def printing(name):
    return shell(f'echo "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}"')


@pytest.fixture
def install(repo):
    def install(name, **spec):
        config = {"kind": "ConfigManagementPlugin", "metadata": {"name": name}, "spec": spec}
        repo.write({f"../plugins/{name}/plugin.yaml": config})

    repo.options = RenderOptions(plugins=repo.root.parent / "plugins")
    repo.write({"app/plain.yaml": repo.config_map("plain")})
    return install


async def test_a_plugin_gets_its_variables_and_none_of_the_services(repo, install, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_REDIS_URL", "private")
    monkeypatch.setenv("LOCKSTEP_PLUGIN_ENV_VAULT_ADDR", "granted")
    install("env", version="v1", generate={"command": [sys.executable, "-c", SHOW_ENV]})
    parameters = [{"name": "a-b", "string": "s"}, {"name": "l", "array": ["x"]}, {"name": "m", "map": {"k.1": "v"}}]
    plugin = {
        "name": "env-v1",
        "env": [{"name": "A", "value": "$ARGOCD_APP_NAME $KUBE_VERSION"}],
        "parameters": parameters,
    }
    request = repo.request({"path": "app", "plugin": plugin}, capabilities=Capabilities("1.30.0", ("apps/v1", "v1")))
    [obj] = await repo.render(request=request)
    env = obj["data"]
    expected = {
        "ARGOCD_ENV_A": "team_shop 1.30.0",
        "ARGOCD_APP_SOURCE_PATH": "app",
        "ARGOCD_APP_REVISION_SHORT_8": "01234567",
        "KUBE_API_VERSIONS": "apps/v1,v1",
        "PARAM_A_B": "s",
        "PARAM_L_0": "x",
        "PARAM_M_K_1": "v",
        "VAULT_ADDR": "granted",
    }
    assert {name: env[name] for name in expected} == expected
    assert json.loads(env["ARGOCD_APP_PARAMETERS"]) == parameters
    assert "LOCKSTEP_REDIS_URL" not in env
    assert "lockstep-render-" in env["HOME"]


async def test_init_and_generate_run_in_a_copy_of_the_whole_repository(repo, install):
    install("p", init=shell("cp ../name.txt made"), generate=printing("$(cat made)"))
    repo.write({"name.txt": "from-root"})
    assert await repo.names(plugin={"name": "p"}) == ["from-root"]
    assert not (repo.root / "app/made").exists()
    assert (await repo.recipe(plugin={"name": "p"})).inputs.paths is None


@pytest.mark.parametrize(
    "discover",
    [{"fileName": "./sub/*.tpl"}, {"find": {"glob": "**/a.tpl"}}, {"find": shell("find . -name '*.tpl' | grep .")}],
)
async def test_discovery_comes_before_other_tools_and_also_binds_a_named_plugin(repo, install, discover):
    install("p", discover=discover, generate=printing("plugin"))
    install("unasked", generate=printing("unasked"))
    assert await repo.names() == ["plain"]
    recipe = await repo.recipe()
    await recipe.generate(repo.root, {}, repo.root.parent)
    assert recipe.source_type == "Directory"
    with pytest.raises(RenderError, match="discovery rule of the plugin p does not match app"):
        await repo.render(plugin={"name": "p"})
    with pytest.raises(RenderError, match="no plugin's discovery rule matches"):
        await repo.render(plugin={})
    repo.write({"app/sub/a.tpl": "", "app/kustomization.yaml": "[ not for Kustomize"})
    assert await repo.names() == await repo.names(plugin={}) == ["plugin"]
    assert (await repo.recipe()).source_type == "Plugin"


@pytest.mark.parametrize(("preserve", "name"), [(False, "plain"), (True, "executable")])
async def test_file_modes_are_kept_only_on_request(repo, install, preserve, name):
    install("p", preserveFileMode=preserve, generate=printing("$(test -x plain.yaml && echo executable || echo plain)"))
    (repo.root / "app/plain.yaml").chmod(0o755)
    assert await repo.names(plugin={"name": "p"}) == [name]


async def test_a_program_beside_the_plugin_is_found_and_is_an_input(repo, install):
    install("p", generate={"command": ["generate.sh"]})
    before = (await repo.recipe(plugin={"name": "p"})).inputs
    repo.write({"../plugins/p/generate.sh": "#!/bin/sh\ncat plain.yaml"})
    (repo.root / "../plugins/p/generate.sh").chmod(0o755)
    assert await repo.names(plugin={"name": "p"}) == ["plain"]
    assert (await repo.recipe(plugin={"name": "p"})).inputs != before


@pytest.mark.parametrize(
    ("generate", "message"),
    [
        (
            shell('cat plain.yaml; echo "$PWD/plain.yaml not found" >&2; exit 1'),
            "^plugin p: generate failed: app/plain.yaml not found$",
        ),
        (shell("exit 7"), "exit code 7"),
        (shell("echo Decrypting..."), "line 1 of the output of plugin p: expected a Kubernetes object"),
        ({"command": ["absent"]}, "plugin p: generate: cannot start absent"),
        ({}, "plugin p is not installed .*spec.generate.command is empty"),
    ],
)
async def test_failures_are_named(repo, install, generate, message):
    install("p", generate=generate)
    with pytest.raises((InvalidSpecError, RenderError), match=message):
        await repo.render(plugin={"name": "p"})


async def test_a_plugin_file_may_have_fields_of_older_versions_and_any_case(repo, install):
    install("p", generate=printing("p"), discover={"filename": "plain.yaml"}, lockRepo=False, allowConcurrency=True)
    assert await repo.names() == ["p"]


async def test_a_discovery_command_that_is_killed_does_not_hand_the_source_to_another_tool(repo, install):
    install("p", generate=printing("p"), discover={"find": shell("kill -9 $$")})
    with pytest.raises(RenderError, match="plugin p: discover failed: killed by signal 9"):
        await repo.render()


async def test_a_broken_plugin_file_stops_discovery_but_not_sources_that_name_their_tool(repo, install):
    install("p", generate=printing("p"), discover="*.tpl")
    with pytest.raises(RenderError, match=r"plugin discovery is not possible: .*at `spec.discover`"):
        await repo.render()
    assert await repo.names(directory={"recurse": True}) == ["plain"]
