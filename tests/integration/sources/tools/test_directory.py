import dataclasses
import json
from pathlib import Path

import pytest

from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.sources.local import Checkouts, render_local
from reconciler.sources.options import RenderOptions

GOOD = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: good\n"
OBJECT = "{apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: %s}}"


@pytest.mark.parametrize(
    ("directory", "names"),
    [
        ({}, ["a", "b", "c"]),
        ({"recurse": True}, ["a", "b", "c", "deep", "d"]),
        ({"recurse": True, "include": "*.yaml"}, ["a", "deep", "d"]),
        ({"recurse": True, "include": "{a.yaml,sub/*}", "exclude": "*/below/*"}, ["a", "d"]),
        ({"recursive": True, "Recurse": True}, ["a", "b", "c"]),
        ({"disableExtensionFilter": True, "include": "*.txt"}, ["e"]),
    ],
)
async def test_files_are_chosen_by_recurse_include_and_exclude(repo, directory, names):
    files = {"a.yaml": "a", "b.yml": "b", "c.json": "c", "sub/d.yaml": "d", "sub/below/x.yaml": "deep", "e.txt": "e"}
    repo.write({f"app/{file}": json.dumps(repo.config_map(name)) for file, name in files.items()})
    assert await repo.names(directory=directory) == names


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("values.yaml", "replicas: 2\nimage: {tag: v1}"),
        ("tools.yaml", "kind-version: 1\nmetadata.json: a"),
        ("playbook.yaml", "- hosts: all"),
        ("template.yaml", "{{- if .Values.x }}\na: b: c"),
        ("empty.yaml", "# nothing yet"),
        ("skipped.yaml", "# +argocd:skip-file-rendering\n" + GOOD + "{{ broken"),
        ("package.json", '{"name": "site"}'),
        ("none.yaml", "apiVersion: v1\nkind: ConfigMapList\nitems:\n"),
        ("dangling.yaml", Path("deleted.yaml")),
    ],
)
async def test_files_that_are_no_manifests_are_passed_over(repo, file, content):
    repo.write({"app/good.yaml": GOOD, f"app/{file}": content})
    assert await repo.names() == ["good"]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("x.yaml", GOOD + "data: [", "x.yaml:5: invalid YAML"),
        ("x.yaml", GOOD + "---\nreplicas: 2", "x.yaml:6: the object has no kind"),
        ("x.yaml", GOOD.replace("apiVersion:", "apiVersion"), "x.yaml:2: invalid YAML"),
        ("x.yaml", GOOD.replace("kind:", "Kind:"), "x.yaml:1: the object has no kind"),
        ("x.yaml", GOOD.replace("apiVersion", "apiversion"), "x.yaml:1: the object has no apiVersion"),
        ("x.yaml", GOOD.replace(": ", ":").replace(":\n", "\n"), "x.yaml:1: expected a Kubernetes object"),
        ("x.yaml", "apiVersion: v1\nkind: Conf", "x.yaml:1: the Conf has no metadata.name"),
        ("x.yaml", GOOD.replace("good", "123"), "metadata.name of the ConfigMap is not a string"),
        ("x.yaml", GOOD + "  labels: {canary: yes}", "canary in metadata.labels of ConfigMap good is not a string"),
        ("x.yaml", f"<<<<<<< HEAD\n{GOOD}=======\n", "x.yaml:2: invalid YAML"),
        ("x.yaml", GOOD.replace("  ", "\t"), "x.yaml:4: .*not tabs"),
        ("x.yaml", GOOD.replace("v1", "v1\nx:\xa0y\nz: 1"), "x.yaml:3: .*no-break space"),
        ("x.yaml", "- " + OBJECT % "a", "x.yaml:1: expected a Kubernetes object"),
        ("x.yaml", "apiVersion: v1\nkind: List\nitems: [1]", "in this list, expected a Kubernetes object"),
        ("x.yaml", '{"apiVersion": "v1", "kind": "Secret", "meta', "x.yaml:1: invalid YAML"),
        ("x.yaml", "version https://git-lfs.github.com/spec/v1\nsize 1", "Git LFS pointer"),
        ("x.yaml", "[" * 1000, "deeper than the limit"),
        ("x.json", '{"kind":\n}', "x.json:2: invalid JSON"),
        ("x.json", "{}\n{}", "x.json:2: a JSON file must hold exactly one object"),
        ("x.json", "", "exactly one object"),
    ],
)
async def test_a_damaged_manifest_fails_the_render_rather_than_vanish(repo, file, content, message):
    repo.write({"app/good.yaml": GOOD, f"app/{file}": content})
    with pytest.raises(RenderError, match=message):
        await repo.render()


async def test_lists_unwrap_but_an_object_with_items_stays(repo):
    basket = {"apiVersion": "shop/v1", "kind": "Basket", "metadata": {"name": "basket"}, "items": []}
    hook = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"generateName": "j-", "annotations": None}}
    repo.write({"app/list.yaml": {"apiVersion": "v1", "kind": "List", "items": [basket, hook]}})
    assert await repo.render() == [basket, hook]


async def test_the_size_limit_counts_all_manifests_together(repo):
    repo.options = RenderOptions(max_directory_size=len(GOOD) + 1)
    repo.write({"app/a.yaml": GOOD, "app/b.yaml": GOOD})
    with pytest.raises(RenderError, match=r"app/b\.yaml: .* larger than the limit"):
        await repo.render()


async def test_symlinks_work_within_the_repository_only(repo):
    repo.write({"shared/a.yaml": GOOD, "app/a.yaml": Path("../shared/a.yaml"), "../private.yaml": GOOD})
    assert await repo.names() == ["good"]
    repo.write({"app/b.yaml": Path("../../private.yaml")})
    with pytest.raises(RenderError, match=r"app/b\.yaml leads outside the repository"):
        await repo.render()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"path": "absent"}, "absent: app path does not exist"),
        ({"path": "../repo/app"}, "leads outside the repository"),
        ({"path": "/app"}, "app path is absolute"),
        ({"directory": {"recurse": "yes"}}, "Expected `bool`, got `str` - at `directory.recurse`"),
        ({"directory": {"include": "{a,b"}}, "never closed"),
        ({"directory": {"exclude": "{a,b"}}, "never closed"),
        ({"directory": {"recurse": True}, "helm": {"skipCrds": True}}, "sets helm and directory"),
    ],
)
async def test_a_bad_source_is_named(repo, source, message):
    repo.write({"app/good.yaml": GOOD})
    with pytest.raises((InvalidSpecError, RenderError), match=message):
        await repo.render(**source)


async def test_an_empty_block_chooses_no_tool(repo):
    repo.write({"app/good.yaml": GOOD})
    blocks = {"helm": {"parameters": []}, "kustomize": {"forceCommonLabels": True}, "directory": {"recurse": False}}
    assert await repo.names(**blocks, plugin=None) == ["good"]


async def test_override_files_patch_the_source_but_cannot_move_it(repo):
    repo.write({f"app/sub/{name}.yaml": repo.config_map(name) for name in "abc"})
    repo.write({"app/.argocd-source.yaml": {"path": "other", "directory": {"recurse": True, "exclude": "*a.yaml"}}})
    assert await repo.names() == ["b", "c"]
    repo.write({"app/.argocd-source-team_shop.yaml": {"directory": {"exclude": "*b.yaml"}}})
    assert await repo.names() == ["a", "c"]
    repo.write({"app/.argocd-source.yaml": {"directory": {"recurse": "yes"}}})
    with pytest.raises(InvalidSpecError, match=r"app/\.argocd-source\.yaml: .*`directory.recurse`"):
        await repo.render()


async def test_inputs_are_the_chosen_files_alone(repo):
    repo.write({"app/a.yaml": GOOD, "app/README.md": "", "app/sub/b.yaml": GOOD})
    assert (await repo.recipe()).inputs.paths == {"app/a.yaml"}
    assert not await repo.depends_on_revision()


async def test_jsonnet_gets_variables_arguments_and_libraries(repo):
    program = """
        local lib = import 'names.libsonnet';
        function(first, count) [lib.named(first + count), lib.named(std.extVar('env') + std.extVar('sum'))]
    """
    repo.write(
        {
            "app/main.jsonnet": program,
            "app/one.jsonnet": OBJECT % "importstr 'name.txt'",
            "app/name.txt": "one",
            "old/names.libsonnet": "error 'the last library comes first'",
            "lib/names.libsonnet": "{named(name): (import 'base.libsonnet') + {metadata: {name: name}}}",
            "lib/base.libsonnet": OBJECT % "''",
            "lib/unused.libsonnet": "{}",
        }
    )
    jsonnet = {
        "libs": ["old", "lib"],
        "tlas": [{"name": "first", "value": "n"}, {"name": "count", "value": "1 + 1", "code": True}],
        "extVars": [{"name": "env", "value": "$ARGOCD_APP_NAMESPACE"}, {"name": "sum", "value": "2 * 2", "code": True}],
    }
    assert await repo.names(directory={"jsonnet": jsonnet}) == ["n2", "prod4", "one"]
    assert (await repo.recipe(directory={"jsonnet": jsonnet})).inputs.paths == {
        *("app/main.jsonnet", "app/one.jsonnet", "app/name.txt", "lib/names.libsonnet", "lib/base.libsonnet")
    }


async def test_jsonnet_means_what_it_means_to_argo_cd(repo):
    expected = {
        "0.1": "0.10000000000000001",
        "std.trim(' a ')": "a",
        "std.parseYaml('a: yes').a": "true",
        "[1, 2, 3][-1:]": "[3]",
        "std.thisFile": "./app/main.jsonnet",
        "importbin 'logo.png'": "[0, 255]",
        "(import 'one.libsonnet') + (import '../app/one.libsonnet') + std.extVar('one')": "3",
    }
    values = ", ".join(f"std.toString({code})" for code in expected)
    repo.write({"app/main.jsonnet": OBJECT % "'a'" + f" + {{values: [{values}]}}", "app/logo.png": b"\0\xff"})
    repo.write({"app/one.libsonnet": "\ufeff1", "one.libsonnet": "error 'the root is not searched'"})
    variable = {"name": "one", "value": "import 'one.libsonnet'", "code": True}
    [obj] = await repo.render(directory={"jsonnet": {"extVars": [variable]}})
    assert obj["values"] == list(expected.values())


async def test_a_jsonnet_import_that_is_hard_to_follow_takes_the_whole_commit(repo):
    repo.write({"app/main.jsonnet": "import /* shared */ '../a.libsonnet'", "a.libsonnet": OBJECT % "'a'"})
    assert (await repo.recipe()).inputs.paths is None
    assert await repo.names() == ["a"]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("importstr '../../private.txt'", "leads outside the repository"),
        ("importstr '{private}'", "leads outside the repository"),
        ("import 'absent.libsonnet'", r"main\.jsonnet: absent\.libsonnet, imported in \./app/, is not found$"),
        ("\nerror 'no such region'", r"no such region.*app/main\.jsonnet:2"),
        ("{replicas: 1}", r"output of app/main\.jsonnet: the object has no kind"),
    ],
)
async def test_jsonnet_failures_name_the_cause(repo, program, message):
    private = repo.root.parent / "private.txt"
    repo.write({"app/main.jsonnet": program.replace("{private}", str(private)), "../private.txt": "hunter2"})
    with pytest.raises(RenderError, match=message):
        await repo.render()


async def test_endless_jsonnet_is_stopped_and_jsonnet_can_be_turned_off(repo):
    repo.write({"app/main.jsonnet": "local f(n) = if n == 0 then 0 else f(n - 1) + f(n - 1); f(60)"})
    repo.options = RenderOptions(timeout=0.3)
    with pytest.raises(RenderError, match=r"Jsonnet: .* did not finish within 0\.3 s"):
        await repo.render()
    repo.options = dataclasses.replace(repo.options, jsonnet_enabled=False)
    assert await repo.render() == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": "hunter2",\n}', "1: invalid JSON: remove the comma before the closing bracket"),
        ('{"a": ["hunter2", ]}', "1: invalid JSON: remove the comma before the closing bracket"),
        ('{\n// hunter2\n"a": 1}', "2: invalid JSON: JSON allows no comments; remove this one"),
        ('{"a": 1} /* hunter2 */', "1: invalid JSON: JSON allows no comments; remove this one"),
        ('```json\n{"a": "hunter2"}\n```', "1: invalid JSON: remove the Markdown fence"),
        ("{\"a\": 'hunter2'}", "1: invalid JSON: strings and keys need double quotes"),
        ('{"a": hunter2}', "1: invalid JSON: a value is missing, or a string has no quotes"),
        ('{"a": "hunter2"', "1: invalid JSON: the text ends before every bracket and quote is closed"),
    ],
)
async def test_malformed_json_is_explained_without_its_values(repo, content, message):
    repo.write({"app/x.json": content})
    with pytest.raises(RenderError) as caught:
        await repo.render()
    assert str(caught.value) == f"app/x.json:{message}"


async def test_an_extension_in_upper_case_is_named(repo):
    message = "app/app.YAML: not read, since the extension is not in lower case; rename or exclude it"
    repo.write({"app/app.YAML": GOOD})
    with pytest.raises(RenderError, match=message):
        await repo.render()
    assert await repo.names(directory={"exclude": "app.YAML"}) == []
    repo.write({"app/good.yaml": GOOD})
    warnings = []
    objects = await render_local(repo.request({"path": "app"}), Checkouts(repo.root), repo.options, warnings.append)
    assert (len(objects), warnings) == (1, [message])


async def test_case_matters_in_an_application_and_not_in_an_override_file(repo):
    repo.write({"app/a.yaml": repo.config_map("a"), "app/sub/b.yaml": repo.config_map("b")})
    assert await repo.names(directory={"Recurse": True}) == ["a"]
    repo.write({"app/.argocd-source.yaml": "Directory: {Recurse: true}\ndirectory: {exclude: a.yaml}"})
    assert await repo.names() == ["b"]
