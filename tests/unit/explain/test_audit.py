"""Shadow mode names the cluster Secrets that could not log in from Lockstep's image."""

import json

import pytest

from reconciler.explain.shadow.audit import audit
from reconciler.model.application import IN_CLUSTER_SERVER
from reconciler.settings import ClusterSpec, Settings


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    for name in ("aws", "kubelogin"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("LOCKSTEP_IN_IMAGE", raising=False)


def plugin(command, *args, **env):
    return {"execProviderConfig": {"command": command, "args": args, "env": env, "apiVersion": "any"}}


def unsupported(config, server="https://edge.invalid", **more):
    settings = Settings(clusters={server: ClusterSpec(server, "edge", json.dumps(config), **more)})
    return " ".join(str(remark) for remark in audit(settings, ()) if remark.unsupported)


@pytest.mark.parametrize("program", ["aws", "kubelogin", "gke-gcloud-auth-plugin"])
def test_this_machines_programs_do_not_count(program):
    assert f"cluster edge: its apps are not synced: Lockstep's image lacks the program {program}." in unsupported(
        plugin(program)
    )


def test_in_the_image_the_path_counts(monkeypatch):
    monkeypatch.setenv("LOCKSTEP_IN_IMAGE", "1")
    assert not unsupported(plugin("aws"))
    assert "lacks the program gke-gcloud-auth-plugin" in unsupported(plugin("gke-gcloud-auth-plugin"))
    assert not unsupported(plugin("argocd-k8s-auth", "gcp"))
    monkeypatch.setattr("reconciler.kube.cloudlogin.find_spec", lambda name: None)
    assert "lockstep-cd[cloud]" in unsupported(plugin("argocd-k8s-auth", "gcp"))


def test_what_works_or_is_not_used_is_not_reported():
    assert not unsupported({"awsAuthConfig": {"clusterName": "a"}} | plugin("aws"))
    assert not unsupported(plugin("argocd-k8s-auth", "azure"))
    assert not unsupported(plugin("/bin/sh", "-c", "true"))
    assert not unsupported(plugin("aws"), IN_CLUSTER_SERVER)
    assert not unsupported(plugin("aws"), skipped=True)
    assert not unsupported({"execProviderConfig": 1})


@pytest.mark.parametrize(
    ("args", "env", "named"),
    [
        (["oracle"], {}, "subcommand oracle"),
        (["hunter2"], {}, "subcommand ***"),
        (["aws", "--cluster-name", "a", "--key=hunter2"], {}, "flag --key is"),
        (["aws"], {}, "--cluster-name is missing"),
        (["aws", "--cluster-name"], {}, "--cluster-name has no value"),
        (["azure"], {"AAD_LOGIN_METHOD": "azurecli"}, "AAD_LOGIN_METHOD azurecli"),
        (["azure"], {"AAD_LOGIN_METHOD": "spn", "AAD_IS_POP_TOKEN_ENABLED": "true"}, "AAD_IS_POP_TOKEN_ENABLED"),
    ],
)
def test_what_the_built_in_login_refuses_is_named(args, env, named):
    problem = unsupported(plugin("argocd-k8s-auth", *args, **env))
    assert named in problem
    assert "hunter2" not in problem
