import json
import subprocess
import sys

import pytest

OBJECTS = """
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: new}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  names: {kind: Widget}
  versions: [{additionalPrinterColumns: [{jsonPath: '.status.conditions[?(@.type=="Ready")].status'}]}]
status: {conditions: [{type: Established, status: "True"}]}
"""


@pytest.fixture
def health(tmp_path):
    def run(*arguments, stdin=""):
        command = [sys.executable, "-m", "reconciler.cli", "health", *arguments]
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, text=True)

    (tmp_path / "saved.yaml").write_text(OBJECTS)
    return run


def test_every_object_of_every_file_is_judged(health):
    pods = {
        "apiVersion": "v1",
        "kind": "PodList",
        "items": [{"metadata": {"name": "p"}, "status": {"phase": "Failed"}}],
    }
    rows = json.loads(health("saved.yaml", "-", "-o", "json", stdin=json.dumps(pods)).stdout)
    assert [row["status"] for row in rows] == ["", "Progressing", "Healthy", "Degraded"]
    assert rows[-1] == {
        "file": "-",
        "kind": "Pod",
        "name": "p",
        "status": "Degraded",
        "rule": "the built-in rule",
        "message": "The Pod failed",
    }


def test_the_table_shows_the_verdict_of_a_script(health, tmp_path):
    (tmp_path / "scripts/ConfigMap").mkdir(parents=True)
    (tmp_path / "scripts/ConfigMap/health.lua").write_text("return {status = 'Suspended', message = 'two\\nlines'}")
    lines = health("saved.yaml", "--health-scripts", "scripts").stdout.splitlines()
    assert lines[1].split() == ["saved.yaml", "ConfigMap", "settings", "Suspended", "your", "script", "two", "lines"]


@pytest.mark.parametrize(
    ("file", "cause"), [("absent.yaml", "cannot read absent.yaml"), ("-", "-:2: not a Kubernetes object")]
)
def test_bad_input_is_one_line_that_names_the_file(health, file, cause):
    result = health("saved.yaml", file, stdin="\nreplicas: 3\n")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr
