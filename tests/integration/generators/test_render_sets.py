"""`lockstep render FILE`."""

import json
import subprocess

import pytest
import yaml

from reconciler.cli.main import execute

URL, OTHER = "https://git.example.com/apps.git", "https://git.example.com/other.git"
CLUSTERS = {"clusters": {}}
SECRET = {
    "kind": "Secret",
    "metadata": {"name": "west", "labels": {"argocd.argoproj.io/secret-type": "cluster"}},
    "data": {"name": "d2VzdA=="},
    "stringData": {"server": "https://west.example", "config": "hunter2"},
}


def appset(name, *generators, **spec):
    template = {"metadata": {"name": name}, "spec": {"project": "shop", "destination": {"name": "in-cluster"}}}
    spec |= {"generators": list(generators), "template": template}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "metadata": {"name": "fleet"}, "spec": spec}


def folders(url=URL):
    return {"git": {"repoURL": url, "revision": "main", "directories": [{"path": "apps/*"}]}}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def render(binaries, tmp_path, monkeypatch, capsys):
    """Gives the exit code, the names of the apps, and the errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOCKSTEP_NAMESPACE", "meant-for-other-commands")

    def render(*documents, flags=""):
        write(tmp_path, {"set.yaml": yaml.safe_dump_all(documents)})
        code = execute(["render", "set.yaml", "-o", "json", *flags.split()])
        output, errors = capsys.readouterr()
        render.apps = json.loads(output or "[]")
        return code, [app["metadata"]["name"] for app in render.apps], errors

    return render


def test_each_set_of_the_file_is_expanded_and_its_apps_have_no_owner(render):
    elements = {"list": {"elements": [{"id": "a"}]}}
    sets = appset("{{id}}", elements), appset("{{ upper .id }}", elements, goTemplate=True)
    assert render(*sets, {"kind": "AppProject"}) == (0, ["a", "A"], "")
    assert render.apps[0]["metadata"].keys() == {"name", "namespace", "finalizers"}


def test_the_work_tree_stands_in_for_one_repository_without_its_ignored_files(render, tmp_path):
    write(tmp_path, {"apps/new/a": "", "apps/built/a": "", ".gitignore": "built", "other/apps/far/a": ""})
    assert f"say where {URL} is checked out" in render(appset("{{path.basename}}", folders()))[2]
    subprocess.run(["git", "init", "-q"], check=True)
    assert render(appset("{{path.basename}}", folders())) == (0, ["new"], f"lockstep: reading {URL} from {tmp_path}\n")
    both = appset("{{path.basename}}", folders(), folders(OTHER))
    assert f"say where {OTHER} is checked out" in render(both)[2]
    assert render(both, flags=f"--repo {OTHER.removesuffix('.git')}=other")[:2] == (0, ["new", "far"])


def test_cluster_secrets_come_from_either_file(render, tmp_path):
    write(tmp_path, {"secrets.json": json.dumps({"kind": "List", "items": [SECRET]}), "none.yaml": ""})
    fleet = appset("{{name}}", CLUSTERS)
    assert render(fleet, SECRET) == render(fleet, flags="--clusters secrets.json") == (0, ["west", "in-cluster"], "")
    assert render(fleet, flags="--clusters none.yaml") == (0, ["in-cluster"], "")


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([SECRET], "holds no ApplicationSet"),
        ([appset("a", CLUSTERS)], "ApplicationSet fleet: the clusters generator needs the cluster Secrets"),
        ([appset("a", CLUSTERS), SECRET], "a: the generators give 2 apps of this name"),
        ([appset("a", CLUSTERS), SECRET | {"data": {"config": "hunter2"}}], "Secret west is malformed"),
        ([appset("a", {"plugin": {"configMapRef": {"name": "p"}}})], "cannot be read without a cluster"),
        ([appset("a") | {"metadata": None}], "missing required field `name`"),
        ([appset("a") | {"spec": []}], "spec is malformed"),
    ],
)
def test_a_failure_prints_its_cause_and_no_app(render, documents, message):
    code, names, errors = render(*documents)
    assert (code, names) == (1, [])
    assert message in errors and "hunter2" not in errors


def test_a_flag_for_folders_is_refused(render):
    code, _, errors = render(appset("a"), flags="--set a=b")
    assert code == 2 and "--set: it is for a folder" in errors
