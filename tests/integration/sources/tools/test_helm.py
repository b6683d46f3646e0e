import functools
import http.server
import json
import threading
from pathlib import Path

import pytest

from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.render import Capabilities
from reconciler.sources.options import RenderOptions

TEMPLATE = """apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
data:
  values: {{ toJson .Values | quote }}
  version: {{ .Capabilities.KubeVersion.Version }}
  widgets: {{ .Capabilities.APIVersions.Has "example.com/v1/Widget" | quote }}
"""


def chart(name, **more):
    return {"apiVersion": "v2", "name": name, "version": "1.0.0", **more}


@pytest.fixture(autouse=True)
def _chart(repo, binaries):
    repo.write({"app/Chart.yaml": chart("app"), "app/templates/cm.yaml": TEMPLATE})


@pytest.fixture
def web(tmp_path):
    """Serves the folder `web` beside the repository."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "web")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def values_of(objects):
    return json.loads(objects[0]["data"]["values"])


async def test_names_and_capabilities_come_from_the_app_unless_the_source_sets_them(repo):
    cluster = Capabilities("1.31.2", ("example.com/v1", "example.com/v1/Widget"))
    [obj] = await repo.render(request=repo.request({"path": "app"}, capabilities=cluster))
    assert (obj["metadata"], obj["data"]["version"]) == ({"name": "shop", "namespace": "prod"}, "v1.31.2")
    assert obj["data"]["widgets"] == "true"
    helm = {
        "releaseName": "r",
        "namespace": "ns",
        "kubeVersion": "v1.29.1-eks",
        "apiVersions": ["a/v1"],
        "version": "v3",
    }
    [obj] = await repo.render(request=repo.request({"path": "app", "helm": helm}, capabilities=cluster))
    assert (obj["metadata"], obj["data"]["version"]) == ({"name": "r", "namespace": "ns"}, "v1.29.1")
    assert obj["data"]["widgets"] == "false"


async def test_values_rise_from_the_chart_to_file_parameters(repo):
    repo.write(
        {
            "app/values.yaml": dict.fromkeys([*"abcdef", "dropped"], "chart"),
            "app/one,1.yaml": dict.fromkeys("bcdef", "first"),
            "env/prod.yaml": dict.fromkeys("cdef", "second"),
            "app/text.txt": "file",
        }
    )
    helm = {
        "valueFiles": ["one,1.yaml", "/env/$ARGOCD_APP_NAMESPACE.yaml"],
        "values": "a: not read beside valuesObject",
        "valuesObject": {**dict.fromkeys("def", "$no"), "dropped": None},
        "parameters": [{"name": "e", "value": "set"}, {"name": "f", "value": "set"}],
        "fileParameters": [{"name": "f", "path": "text.txt"}],
    }
    expected = {"a": "chart", "b": "first", "c": "second", "d": "$no", "e": "set", "f": "file"}
    assert values_of(await repo.render(helm=helm)) == expected
    assert values_of(await repo.render(helm={"values": "a: inline"}))["a"] == "inline"


async def test_parameters_keep_commas_and_expand_the_build_environment(repo):
    given = {
        "a": "x,y",
        "b": "{x,y}",
        "c": "1",
        "d": "${ARGOCD_APP_REVISION_SHORT}-$ARGOCD_APP_NAME-$HOME-$$1",
        "e": r"x\,y",
    }
    parameters = [{"name": name, "value": value} for name, value in given.items()]
    parameters.append({"name": "f", "value": "1", "forceString": True})
    expected = {"a": "x,y", "b": ["x", "y"], "c": 1, "d": "0123456-team_shop--$1", "e": "x,y", "f": "1"}
    assert values_of(await repo.render(helm={"parameters": parameters})) == expected


async def test_globs_go_folder_by_folder_and_named_files_keep_their_place(repo):
    repo.write({"app/env/a.yaml": {"x": "a"}, "app/env/z.yaml": {"x": "z", "w": "z"}, "app/env/in/c.yaml": {"w": "c"}})
    assert values_of(await repo.render(helm={"valueFiles": ["env/**/*.yaml"]})) == {"x": "z", "w": "c"}
    assert values_of(await repo.render(helm={"valueFiles": ["env/*.yaml", "env/a.yaml"]})) == {"x": "a", "w": "z"}


async def test_values_come_from_another_source_and_from_a_url(repo, web):
    repo.write({"env/prod.yaml": {"a": "ref"}, "../web/values.yaml": {"b": "url"}})
    helm = {"valueFiles": ["$values/env/prod.yaml", f"{web}/values.yaml"]}
    request = repo.request({"path": "app", "helm": helm}, {"ref": "values"})
    assert values_of(await repo.render(request=request)) == {"a": "ref", "b": "url"}


async def test_switches_leave_out_crds_tests_and_the_schema(repo):
    test = repo.config_map("test")
    test["metadata"]["annotations"] = {"helm.sh/hook": "test"}
    repo.write({"app/crds/crd.yaml": repo.config_map("crd"), "app/templates/test.yaml": test})
    assert await repo.names() == ["crd", "shop", "test"]
    repo.write({"app/values.schema.json": '{"required": ["absent"]}'})
    assert await repo.names(helm={"skipCrds": True, "skipTests": True, "skipSchemaValidation": True}) == ["shop"]


async def test_local_dependencies_are_built_in_a_copy_and_are_inputs(repo):
    dependency = {"name": "lib", "version": "1.0.0", "repository": "file://../lib"}
    repo.write({"app/Chart.yaml": chart("app", dependencies=[dependency]), "lib/Chart.yaml": chart("lib")})
    repo.write({"lib/templates/cm.yaml": repo.config_map("lib"), "other/Chart.yaml": chart("other")})
    assert sorted(await repo.names()) == ["lib", "shop"]
    assert not (repo.root / "app/charts").exists()
    assert (await repo.recipe()).inputs.paths == {"app", "lib"}
    repo.write({"app/charts/.keep": ""})
    assert sorted(await repo.names()) == ["lib", "shop"]


async def test_an_optional_value_file_becomes_an_input_when_it_appears(repo):
    helm = {"valueFiles": ["../a.yaml", "/env/*.yaml", "$values/b.yaml"], "ignoreMissingValueFiles": True}
    assert values_of(await repo.render(request=repo.request({"path": "app", "helm": helm}, {"ref": "values"}))) == {}
    repo.write({"a.yaml": "", "env/x.yaml": "", "env/README.md": "", "b.yaml": ""})
    inputs = (await repo.recipe(helm=helm)).inputs
    assert (inputs.paths, inputs.ref_paths) == ({"app", "a.yaml", "env/x.yaml"}, {"values": {"b.yaml"}})


async def test_the_revision_counts_only_where_it_is_used_or_something_floats(repo):
    assert not await repo.depends_on_revision()
    assert await repo.depends_on_revision(helm={"parameters": [{"name": "a", "value": "$ARGOCD_APP_REVISION"}]})
    assert await repo.depends_on_revision(helm={"valueFiles": ["https://example.com/values.yaml"]})
    for version, floats in (("1.2.3", False), ("^1.2", True)):
        dependency = {"name": "db", "version": version, "repository": "https://charts.example.com"}
        repo.write({"app/Chart.yaml": chart("app", dependencies=[dependency])})
        assert await repo.depends_on_revision() is floats
    repo.write({"app/Chart.lock": ""})
    assert not await repo.depends_on_revision()


async def test_an_override_file_of_the_image_updater_is_read_and_a_null_in_it_changes_nothing(repo):
    written = {"parameters": [{"name": "tag", "value": "1", "forcestring": True}], "valueFiles": None}
    repo.write({"app/prod.yaml": {"env": "prod"}, "app/.argocd-source-team_shop.yaml": {"helm": written}})
    repo.write({"app/.argocd-source.yaml": "helm:"})
    assert values_of(await repo.render(helm={"valueFiles": ["prod.yaml"]})) == {"env": "prod", "tag": "1"}


async def test_a_name_that_is_no_ref_is_an_empty_variable(repo):
    repo.write({"prod.yaml": {"env": "prod"}})
    helm = {"valueFiles": ["$values/prod.yaml", "$values/absent.yaml"], "ignoreMissingValueFiles": True}
    assert values_of(await repo.render(helm=helm)) == {"env": "prod"}


@pytest.mark.parametrize(
    ("helm", "message"),
    [
        ({"valueFiles": ["absent.yaml"]}, "the value file app/absent.yaml does not exist"),
        ({"valueFiles": ["absent/*.yaml"]}, "no value file matches"),
        ({"valueFiles": ["../../private.yaml"], "ignoreMissingValueFiles": True}, "leads outside the repository"),
        ({"valueFiles": ["/link.yaml"]}, "link.yaml leads outside the repository"),
        ({"valueFiles": ["file:///private.yaml"]}, "scheme 'file' is not among helm.valuesFileSchemes"),
        ({"valueFiles": ["$typo/values.yaml"]}, "no source of this app has `ref: typo`"),
        ({"valueFiles": ["/broken.yaml"]}, r"helm template app failed: failed to parse broken\.yaml: .*line 2"),
        ({"fileParameters": [{"name": "a", "path": "../../private.yaml"}]}, "leads outside the repository"),
        ({"fileParameters": [{"name": "a=../../private.yaml,b", "path": "Chart.yaml"}]}, "has a bare '=' or ','"),
        ({"version": "v2"}, "helm.version 'v2' is not supported"),
        ({"kubeVersion": "latest"}, "kubeVersion 'latest' is not a version"),
    ],
)
async def test_bad_options_are_named(repo, helm, message):
    repo.write({"../private.yaml": "a: b", "link.yaml": Path("../private.yaml"), "broken.yaml": "a: 1\nb: ["})
    with pytest.raises((InvalidSpecError, RenderError), match=message):
        await repo.render(helm=helm)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ('{{ required "set the host" .Values.host }}', r"app/templates/bad\.yaml:1:3\): set the host$"),
        ("apiVersion: v1\nkind: Secret", r"^app/templates/bad\.yaml, line 1 of its output: the \*+ has no metadata"),
        ("stringData:\n  a: *hunter2", r"app/templates/bad\.yaml: .*unknown anchor \*\*\*"),
        ("stringData:\n  a: {{ `{{hunter2}}` }}", r"app/templates/bad\.yaml: .*invalid map key: \*\*\* (?!.*hunter2)"),
    ],
)
async def test_a_failure_carries_helms_message_and_the_template(repo, template, message):
    repo.write({"app/templates/bad.yaml": template})
    with pytest.raises(RenderError, match=message):
        await repo.render()


async def test_with_helm_turned_off_a_chart_is_a_directory_and_a_helm_block_an_error(repo):
    repo.options = RenderOptions.from_settings({"helm.enable": "false"}, None)
    assert (await repo.recipe()).source_type == "Directory"
    with pytest.raises(InvalidSpecError, match=r"helm\.enable is false"):
        await repo.recipe(helm={"skipCrds": True})
