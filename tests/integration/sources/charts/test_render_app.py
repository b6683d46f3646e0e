"""`lockstep render --app` with sources that it has to download."""

import json
import subprocess
import sys


def render(folder, *sources):
    application = {"kind": "Application", "metadata": {"name": "shop"}, "spec": {"sources": sources}}
    (folder / "app.json").write_text(json.dumps(application))
    command = [sys.executable, "-m", "reconciler.cli", "render", folder, "--app", folder / "app.json", "-o", "json"]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_chart_is_downloaded_and_takes_values_from_the_checkout(binaries, serve, tmp_path):
    (tmp_path / "prod.yaml").write_text("greeting: from the checkout")
    chart = {"repoURL": serve().url, "chart": "web", "helm": {"valueFiles": ["$values/prod.yaml"]}}
    values = {"repoURL": "https://git.example.com/values.git", "ref": "values"}
    done = render(tmp_path, chart | {"targetRevision": "~1.2"}, values)
    assert [obj["data"] for obj in json.loads(done.stdout)] == [{"version": "1.2.0", "greeting": "from the checkout"}]

    done = render(tmp_path, chart | {"targetRevision": "9.x"}, values)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "9.x" in done.stderr
