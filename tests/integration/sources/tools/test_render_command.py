import json
import subprocess
import sys

import pytest

from reconciler.cli.main import main

CHART = {
    "chart/Chart.yaml": {"apiVersion": "v2", "name": "chart", "version": "1.0.0"},
    "chart/templates/a.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\n"
    "  namespace: {{ .Release.Namespace }}\ndata: {{ toJson .Values }}",
}


@pytest.fixture
def lockstep(repo, binaries, monkeypatch, capsys):
    """Runs `lockstep render` in the repository. Gives the exit code, the output and the errors."""
    subprocess.run(["git", "init", "-q", repo.root], check=True)
    monkeypatch.chdir(repo.root)

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["lockstep", "render", *arguments.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capsys.readouterr()

    return run


def test_yaml_and_json_output_hold_the_same_objects(repo, lockstep, kubectl_reads):
    objects = [repo.config_map("a", y="n", mode="0644", text="é\n"), repo.config_map("b")]
    repo.write({"app/a.yaml": objects[0], "app/sub/b.yaml": objects[1], "app/sub/c.yaml": repo.config_map("c")})
    assert json.loads(lockstep("app --recurse --exclude */c.yaml -o json")[1]) == objects
    assert kubectl_reads(lockstep("app --recurse --exclude */c.yaml")[1].encode()) == objects


def test_an_unknown_field_is_a_warning_beside_the_output(repo, lockstep):
    repo.write({"app/a.yaml": repo.config_map("a"), "app/.argocd-source.yaml": {"directory": {"recursive": True}}})
    code, output, errors = lockstep("app -o json")
    assert (code, json.loads(output)) == (0, [repo.config_map("a")])
    assert errors == "lockstep: app/.argocd-source.yaml: directory.recursive is not a known field, so it is ignored\n"


def test_helm_flags_take_files_from_anywhere(repo, lockstep):
    repo.write(CHART | {"../mine.yaml": {"a": "mine"}, "chart/prod.yaml": {"b": "prod"}, "../text": "text"})
    flags = "-f ../mine.yaml -f prod.yaml --set c=x=y --set-string d=1 --set-file e=../text --name web -n shop"
    [obj] = json.loads(lockstep(f"chart {flags} -o json")[1])
    assert obj["metadata"] == {"name": "web", "namespace": "shop"}
    assert obj["data"] == {"a": "mine", "b": "prod", "c": "x=y", "d": "1", "e": "text"}


def test_an_overlay_finds_its_base_in_the_work_tree_and_stays_unchanged(repo, lockstep):
    kustomization = "resources: [../base] # as written\n"
    repo.write({"app/kustomization.yaml": kustomization, "base/kustomization.yaml": "configMapGenerator: [{name: a}]"})
    assert len(json.loads(lockstep("app --image web:2 -o json")[1])) == 1
    assert (repo.root / "app/kustomization.yaml").read_text() == kustomization
    code, _, error = lockstep("app --repo-root app")
    assert code == 1
    assert "../base leads outside the repository" in error
    assert "--repo-root" in error


def test_an_application_with_several_sources_in_two_repositories(repo, lockstep):
    sources = [
        {"repoURL": "https://example.com/a.git", "path": "chart", "helm": {"valueFiles": ["$env/prod.yaml"]}},
        {"repoURL": "https://example.com/a", "path": "extra"},
        {"repoURL": "https://example.com/b.git", "ref": "env"},
    ]
    spec = {"sources": sources, "destination": {"namespace": "prod"}}
    repo.write(CHART | {"extra/a.yaml": repo.config_map("extra"), "../other/prod.yaml": {"a": "b"}})
    repo.write({"../app.yaml": {"kind": "Application", "metadata": {"name": "shop"}, "spec": spec}})
    assert "--repo URL=DIR" in lockstep(". --app ../app.yaml")[2]
    first, second = json.loads(lockstep(". --app ../app.yaml --repo https://example.com/b=../other -o json")[1])
    assert (first["metadata"], first["data"]) == ({"name": "shop", "namespace": "prod"}, {"a": "b"})
    assert second == repo.config_map("extra")


def test_a_folder_without_objects_gives_an_empty_array_and_a_note(lockstep):
    assert lockstep(". -o json") == (0, "[]\n", "lockstep: . has no objects; subfolders need --recurse\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent", "absent does not exist"),
        ("app --repo-root app/a.yaml", "app/a.yaml is not a folder"),
        ("app", "app/a.yaml:3: invalid YAML"),
        ("app --set a", "expected NAME=VALUE"),
        ("app --app absent.yaml", "cannot read absent.yaml"),
        ("app --plugins absent", "the plugin folder absent does not exist"),
        ("app --recurse --set a=b", "sets helm and directory"),
    ],
)
def test_bad_input_is_one_line(repo, lockstep, arguments, message):
    repo.write({"app/a.yaml": "apiVersion: v1\nkind: A\nmetadata: a: b\n"})
    code, output, error = lockstep(arguments)
    assert (code != 0, output, error.count("\n")) == (True, "", 1)
    assert message in error


def test_a_failure_has_all_of_the_tools_words(repo, lockstep):
    repo.write(CHART | {"chart/templates/b.yaml": "{{ range .Values.password }}{{ end }}"})
    assert lockstep("chart --set password=hunter2")[2].endswith("range can't iterate over hunter2\n")
