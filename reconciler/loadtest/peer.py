"""Argo CD's controller and repo server, as installed and as tuned. docs/internals/loadtest.md says why."""

import json
import os
import secrets
from pathlib import Path

from yarl import URL

from reconciler.loadtest.controllers import Controller, Launch
from reconciler.model.objects import Obj
from reconciler.sandbox.manifests import manifest, with_metadata
from reconciler.sandbox.processes import LOOPBACK, Component, serves

TUNED_ENVIRONMENT = {
    "ARGOCD_K8S_CLIENT_QPS": "2000",
    "ARGOCD_K8S_CLIENT_BURST": "4000",
    "ARGOCD_SYNC_WAVE_DELAY": "0",
    "ARGOCD_CLUSTER_CACHE_BATCH_EVENTS_PROCESSING": "false",
}
TUNED_CONTROLLER = (
    "--status-processors=50",
    "--operation-processors=25",
    "--kubectl-parallelism-limit=50",
    "--self-heal-backoff-timeout-seconds=0",
    "--repo-server-timeout-seconds=300",
    "--repo-server-plaintext",
    "--enable-k8s-event=none",
    "--loglevel=warn",
)
TUNED_REPO_SERVER = ("--parallelismlimit=10", "--disable-tls", "--client-ca-path=", "--loglevel=warn")
TUNED_SYNC_OPTIONS = ("ApplyOutOfSyncOnly=true", "ServerSideApply=true")
# Each render calls a script of its image to ask for the commit's signature. No commit here has one.
_NO_SIGNATURE = "#!/bin/sh\n"


def argocd(program: Path, launch: Launch, *, tuned: bool) -> Controller:
    workspace = launch.workspace
    rpc, repo_metrics, metrics = (workspace.reserve_port() for _ in range(3))
    folder = workspace.folder / "peer"
    folder.mkdir()
    helper = folder / "git-verify-wrapper.sh"
    helper.write_text(_NO_SIGNATURE)
    helper.chmod(0o755)
    outside_a_pod = {
        "PATH": f"{launch.path}{os.pathsep}{folder}",
        "ARGOCD_FAKE_IN_CLUSTER": "true",
        "ARGOCD_GPG_ENABLED": "false",
        "ARGOCD_ASK_PASS_SOCK": str(folder / "ask"),
        **dict.fromkeys(("ARGOCD_APP_CONF_PATH", "ARGOCD_PLUGINSOCKFILEPATH", "KUBECACHEDIR"), str(folder)),
        **dict.fromkeys(("ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH"), str(folder)),
    }

    def component(name: str, health_port: int, *flags: str) -> Component:
        settings = {"ARGOCD_BINARY_NAME": name} | outside_a_pod | (TUNED_ENVIRONMENT if tuned else {})
        command = [str(program), f"--redis={URL(launch.redis_url).authority}", f"--metrics-port={health_port}", *flags]
        return Component(workspace, name, command, serves(health_port, "/healthz"), launch.environment(settings))

    repo_server = component(
        "argocd-repo-server",
        repo_metrics,
        f"--address={LOOPBACK}",
        f"--port={rpc}",
        f"--metrics-address={LOOPBACK}",
        *(TUNED_REPO_SERVER if tuned else ()),
    )
    controller = component(
        "argocd-application-controller",
        metrics,
        f"--kubeconfig={launch.kubeconfig}",
        f"--namespace={launch.namespace}",
        f"--repo-server={LOOPBACK}:{rpc}",
        *(TUNED_CONTROLLER if tuned else ()),
    )
    return Controller([repo_server, controller], metrics)


def settings_objects() -> list[Obj]:
    """It does not start without these. They spare it the same events of our kinds as its stock installation does."""
    unwatched = [
        {"apiGroups": [""], "kinds": ["Endpoints"]},
        {"apiGroups": ["discovery.k8s.io"], "kinds": ["EndpointSlice"]},
        {"apiGroups": ["coordination.k8s.io"], "kinds": ["Lease"]},
        {"apiGroups": ["certificates.k8s.io"], "kinds": ["CertificateSigningRequest"]},
    ]
    scaling = [f"/metadata/annotations/deployment.kubernetes.io~1{which}-replicas" for which in ("desired", "max")]
    config = {
        "resource.exclusions": json.dumps(unwatched),
        "resource.customizations.ignoreResourceUpdates.all": json.dumps({"jsonPointers": ["/status"]}),
        "resource.customizations.ignoreResourceUpdates.apps_ReplicaSet": json.dumps({"jsonPointers": scaling}),
    }
    objects = [
        manifest("ConfigMap", "argocd-cm", data=config),
        manifest("Secret", "argocd-secret", stringData={"server.secretkey": secrets.token_hex()}),
    ]
    return [with_metadata(obj, "labels", {"app.kubernetes.io/part-of": "argocd"}) for obj in objects]
