import subprocess
from pathlib import Path

import pytest

from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.render import Capabilities
from reconciler.sources.options import RenderOptions
from reconciler.sources.yamlread import read_documents

IMAGES = ["web:1", "db:2", "registry:5000/tools/cron:3", "proxy"]
DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "web"},
    "spec": {"template": {"spec": {"containers": [{"name": f"c{n}", "image": each} for n, each in enumerate(IMAGES)]}}},
}
KUSTOMIZATION = {
    "resources": ["../base"],
    "namePrefix": "old-",
    "images": [
        {"name": "web", "newName": "db", "newTag": "9"},
        {"name": "db", "newName": "store", "digest": "sha256:a"},
    ],
    "replicas": [{"name": "web", "count": 7}],
    "commonLabels": {"team": "a"},
    "labels": [{"pairs": {"tier": "front"}}, {"pairs": {"zone": "x"}, "includeSelectors": True}],
    "commonAnnotations": {"note": "old"},
}
UNRESTRICTED = RenderOptions.from_settings(
    {"kustomize.buildOptions": "--load-restrictor LoadRestrictionsNone --enable-helm"}, None
)


def component(name):
    return {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "commonAnnotations": {name: "set"}}


def patcher(**fields):
    return {"apiVersion": "builtin", "kind": "PatchTransformer", "metadata": {"name": "patcher"}, **fields}


@pytest.fixture(autouse=True)
def _overlay(repo, binaries):
    repo.write({"base/web.yaml": DEPLOYMENT, "base/kustomization.yaml": {"resources": ["web.yaml"]}})
    repo.write({f"parts/{name}/kustomization.yaml": component(name) for name in "ab"})
    repo.write({"app/kustomization.yaml": KUSTOMIZATION})


def images(*arguments):
    return {"images": list(arguments)}, [["set", "image", *arguments]]


@pytest.mark.parametrize(
    ("overrides", "edits"),
    [
        (
            {"namePrefix": "a-", "nameSuffix": "-1", "namespace": "no", "replicas": [{"name": "web", "count": "0"}]},
            ["set nameprefix a-", "set namesuffix -- -1", "set namespace no", "set replicas web=0"],
        ),
        images("proxy=mirror:5000/proxy", "registry:5000/tools/cron:1.10"),
        images("web:5", "proxy@sha256:b", "db=other:1@sha256:c"),
        images("web=*:5", "db=new@*", "proxy=*:*"),
        images("web=new:*", "proxy:1", "proxy:2"),
        (
            {"commonLabels": {"team": "b", "on": '"yes"', "app": "$ARGOCD_APP_NAME"}, "forceCommonLabels": True},
            ['add label --force team:b on:"yes" app:team_shop'],
        ),
        ({"commonLabels": {"team": "b"}, "labelWithoutSelector": True}, ["add label --without-selector team:b"]),
        (
            {"commonLabels": {"tier": "b"}, "labelWithoutSelector": True, "labelIncludeTemplates": True},
            ["add label --without-selector --include-templates tier:b"],
        ),
        ({"commonAnnotations": {"url": "http://a,b/$X"}}, ["add annotation url:http://a,b/$X"]),
        (
            {
                "commonAnnotations": {"note": "$ARGOCD_APP_PROJECT_NAME"},
                "forceCommonAnnotations": True,
                "commonAnnotationsEnvsubst": True,
            },
            ["add annotation --force note:retail"],
        ),
        ({"components": ["../parts/*"]}, ["add component ../parts/*"]),
        ({"components": ["../parts/b", "absent"], "ignoreMissingComponents": True}, ["add component ../parts/b"]),
    ],
)
async def test_overrides_give_what_kustomize_edit_gives(repo, binaries, overrides, edits):
    def kustomize(*arguments):
        return subprocess.run([binaries.kustomize, *arguments], cwd=repo.root / "app", capture_output=True, check=True)

    rendered = await repo.render(kustomize=overrides)
    for edit in edits:
        kustomize("edit", *(edit.split() if isinstance(edit, str) else edit))
    assert rendered == [document.value for document in read_documents(kustomize("build").stdout, "expected")]


async def test_patches_follow_those_of_the_kustomization(repo):
    def setting(value):
        return {"target": {"kind": "Deployment"}, "patch": f"- {{op: add, path: /spec/paused, value: {value}}}"}

    repo.write({"app/kustomization.yaml": {"resources": ["../base"], "patches": [setting("false")]}})
    [deployment] = await repo.render(kustomize={"patches": [setting("true")]})
    assert deployment["spec"]["paused"] is True


async def test_inputs_are_exactly_the_files_that_the_build_reads(repo):
    patch = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"paused": True}}
    kustomization = {
        "Resources": ["../base"],
        "patches": [{"path": "patch.yaml"}],
        "configMapGenerator": [{"name": "c", "files": ["key=conf/a.txt"], "envs": ["b.env"]}],
        "transformers": ["patcher.yaml"],
    }
    read = {
        "app/kustomization.yaml": kustomization,
        "app/patch.yaml": patch,
        "app/conf/a.txt": "a",
        "app/b.env": "B=b",
        "app/patcher.yaml": patcher(path="second.yaml"),
        "app/second.yaml": patch,
    }
    repo.write(read | {"app/README.md": "", "base/unused.yaml": ""})
    overrides = {"components": ["../parts/a"]}
    expected = {*read, "base/kustomization.yaml", "base/web.yaml", "parts/a/kustomization.yaml"}
    assert (await repo.recipe(kustomize=overrides)).inputs.paths == expected
    assert len(await repo.render(kustomize=overrides)) == 2


async def test_the_revision_counts_only_where_it_is_used_or_a_base_is_remote(repo):
    assert not await repo.depends_on_revision()
    assert await repo.depends_on_revision(kustomize={"images": ["web:$ARGOCD_APP_REVISION"]})
    repo.write({"base/kustomization.yaml": {"resources": ["https://git.example.com/team/base.git//web?ref=main"]}})
    assert await repo.depends_on_revision()


async def test_a_remote_base_is_fetched(repo, git_repo):
    git_repo.commit({"base/kustomization.yaml": "resources: [a.yaml]", "base/a.yaml": repo.config_map("remote")})
    repo.write({"app/kustomization.yaml": {"resources": [f"{git_repo.url}//base"]}})
    assert await repo.names() == ["remote"]


async def test_a_base_behind_a_symlink_finds_its_own_neighbours(repo):
    repo.write({"deep/er/kustomization.yaml": {"resources": ["../../base"]}, "link": Path("deep/er")})
    repo.write({"app/kustomization.yaml": {"resources": ["../link"]}})
    assert await repo.names() == ["web"]


async def test_enable_helm_inflates_a_chart_with_the_capabilities(repo):
    template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Capabilities.KubeVersion.Version }} }}"
    repo.options = UNRESTRICTED
    repo.write(
        {
            "app/kustomization.yaml": {"helmGlobals": {"chartHome": "../charts"}, "helmCharts": [{"name": "c"}]},
            "charts/c/Chart.yaml": {"apiVersion": "v2", "name": "c", "version": "1.0.0"},
            "charts/c/values.yaml": "",
            "charts/c/templates/a.yaml": template,
        }
    )
    assert await repo.names(request=repo.request({"path": "app"}, capabilities=Capabilities("1.30.1"))) == ["v1.30.1"]


@pytest.mark.parametrize(
    "kustomization",
    [
        {"resources": ["../../private"]},
        {"RESOURCES": ["../../private"]},
        {"resources": ["file:///private/repo.git"]},
        {"resources": ["in/a/b/link"]},
        {"configMapGenerator": [{"name": "c", "files": ["key=/private/file"]}]},
        {"secretGenerator": [{"name": "c", "envs": ["../../private/file"]}]},
        {"transformers": ["patcher.yaml"]},
        {"transformers": ["{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, path: /private/file}"]},
        {"transformers": ["patched"]},
        {"helmGlobals": {"chartHome": "/private"}, "helmCharts": [{"name": "c"}]},
        {"helmCharts": [{"name": "c", "valuesFile": "../../private/file"}]},
    ],
)
async def test_nothing_outside_the_repository_is_read_even_without_load_restrictions(repo, kustomization):
    repo.options = UNRESTRICTED
    repo.write(
        {
            "app/kustomization.yaml": kustomization,
            "app/patcher.yaml": patcher(path="../../private/file"),
            "app/patched/kustomization.yaml": {"patches": []},
            "app/in/a/b/link": Path("../../../../base"),
            "base/kustomization.yaml": {"resources": ["../../private"]},
            "../private/kustomization.yaml": {"configMapGenerator": [{"name": "private"}]},
        }
    )
    with pytest.raises(RenderError, match="outside the repository"):
        await repo.render()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"commonLabels": {"team": "b"}}, "already sets the label team; to override it, set forceCommonLabels"),
        ({"commonAnnotations": {"note": "b"}}, "set forceCommonAnnotations"),
        ({"images": ["web"]}, "'web' needs a new name"),
        ({"replicas": [{"name": "web", "count": "many"}]}, "the count of web is not an integer"),
        ({"version": "v4"}, r"set kustomize\.path\.v4"),
        ({"components": ["absent"]}, "kustomize build app failed: .* app/absent: no such file"),
    ],
)
async def test_bad_overrides_are_named(repo, overrides, message):
    with pytest.raises((InvalidSpecError, RenderError), match=message):
        await repo.render(kustomize=overrides)


@pytest.mark.parametrize(
    "kustomization",
    [
        {"secretGenerator": [{"name": "s", "literals": ["a=hunter2", "hunter2"]}]},
        {"patches": [{"patch": "kind: Secret\nstringData: {a: hunter2}"}]},
        {"patchesStrategicMerge": ["kind: Secret\nstringData: {a: hunter2}"]},
        {
            "patches": [
                {"patch": '{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"a": "hunter2"}}'}
            ]
        },
    ],
)
async def test_a_failure_does_not_repeat_a_secret(repo, kustomization):
    repo.write({"app/kustomization.yaml": kustomization})
    with pytest.raises(RenderError, match="kustomize build app failed") as caught:
        await repo.render()
    assert "hunter2" not in str(caught.value)


async def test_a_registered_version_has_its_own_program_and_options(repo, binaries):
    settings = {
        "kustomize.path.v5": str(binaries.kustomize),
        "kustomize.buildOptions.v5": "--load-restrictor=LoadRestrictionsNone",
    }
    repo.options = RenderOptions.from_settings(settings, None)
    repo.write({"app/kustomization.yaml": {"resources": ["../base/web.yaml"]}})
    assert await repo.names(kustomize={"version": "v5"}) == ["web"]
    with pytest.raises(RenderError, match="is not in or below"):
        await repo.render()
