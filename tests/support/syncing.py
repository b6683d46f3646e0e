"""Objects and checks for tests of hooks, waves and prunes."""

import textwrap
import uuid

from tests.support.controller import annotated
from tests.support.waiting import eventually
from tests.support.workloads import job, steer

HOOK_FINALIZER = "argocd.argoproj.io/hook-finalizer"
STAMP = "lockstep/hook-run"


def hook(name, phase="PreSync", *, outcome="succeed", image="task:1", **annotations):
    return annotated(job(name, outcome=outcome, image=image), hook=phase, **annotations)


def namespace(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def placed(obj, namespace):
    return obj | {"metadata": obj["metadata"] | {"namespace": namespace}}


async def steer_pods(world, name, **settings):
    """Steers the Pods of a workload or Job, once it has some."""
    pods = await eventually(lambda: world.kube.list("Pod", world.namespace, labels=f"app={name}"))
    for pod in pods:
        patch = {"metadata": {"annotations": steer(**settings)}}
        await world.kube.patch("Pod", pod["metadata"]["name"], world.namespace, patch)


async def set_project(world, **spec):
    """The project `team`, which may deploy namespaced objects from and to anywhere."""
    anywhere = {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]}
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "team"}}
    await world.kube.apply(head | {"spec": anywhere | spec}, world.home)


async def gone(world, kind, name):
    async def is_gone():
        return await world.get(kind, name) is None

    await eventually(is_gone)


async def present(world, kind, name):
    return await eventually(lambda: world.get(kind, name))


async def completed(world, name):
    async def is_complete():
        conditions = (await world.get("Job", name))["status"]["conditions"]
        return any(condition["type"] == "Complete" for condition in conditions)

    await eventually(is_complete)


def results(state):
    return {(entry["syncPhase"], entry["name"]): entry for entry in state["syncResult"]["resources"]}


def written_names(world, path="", **match):
    """The names in the controller's writes, in order."""
    requests = world.writes(path, **match)
    return [
        each.json["metadata"]["name"] if each.method == "POST" else each.path.rpartition("/")[2] for each in requests
    ]


def definition(*, scope="Namespaced", ready_column=False, status=False):
    """A CRD of a group of its own. It promises a status only if asked to."""
    group = f"g{uuid.uuid4().hex[:8]}.example.com"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    }
    if status or ready_column:
        version["subresources"] = {"status": {}}
    if ready_column:
        path = '.status.conditions[?(@.type=="Ready")].status'
        version["additionalPrinterColumns"] = [{"name": "Ready", "type": "string", "jsonPath": path}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"widgets.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [version],
        },
    }


def widget(crd, name, size=1):
    return {
        "apiVersion": f"{crd['spec']['group']}/v1",
        "kind": "Widget",
        "metadata": {"name": name},
        "spec": {"size": size},
    }


def widget_kind(crd):
    return f"Widget.{crd['spec']['group']}"


class FlakyPlugin:
    """Prints the app's YAML files, or only those that `limit_to` names, and exits with 0 either way."""

    source = {"plugin": {"name": "flaky"}}  # noqa: RUF012

    def __init__(self, folder):
        self.folder = folder
        self._choice = folder / "choice"
        self.limit_to("*.yaml")
        (folder / "flaky").mkdir()
        (folder / "generate.sh").write_text(
            textwrap.dedent(f"""\
                echo "$ARGOCD_APP_REVISION" >> {folder}/runs
                choice={self._choice}
                for turn in {folder}/turn-any-* {folder}/turn-"$ARGOCD_APP_REVISION"-*; do
                  if mv "$turn" {folder}/taken-$$ 2>/dev/null; then choice={folder}/taken-$$; break; fi
                done
                for f in $(cat "$choice"); do if [ -f "$f" ]; then cat "$f"; echo ---; fi; done
                """)
        )
        (folder / "flaky" / "plugin.yaml").write_text(
            textwrap.dedent(f"""\
                apiVersion: argoproj.io/v1alpha1
                kind: ConfigManagementPlugin
                metadata: {{name: flaky}}
                spec:
                  generate:
                    command: [sh, {folder}/generate.sh]
                """)
        )

    def limit_to(self, pattern):
        self._choice.with_suffix(".new").write_text(pattern)
        self._choice.with_suffix(".new").replace(self._choice)

    def play(self, *patterns, revision="any"):
        """The next runs for that revision take one pattern each, in place of the one from `limit_to`."""
        for index, pattern in enumerate(patterns):
            (self.folder / f"turn-{revision}-{index:03}").write_text(pattern)

    def runs(self, revision):
        return (self.folder / "runs").read_text().split().count(revision)
