"""The soak's apps. Every commit to one raises its version, which each object that changes carries as a label."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from reconciler.loadtest.workloads import as_hook, config_map, deployment, in_wave, job
from reconciler.model.application import DEPENDS_ON, GENERATE_PATHS
from reconciler.model.objects import Obj
from reconciler.sandbox.git import Content
from reconciler.sandbox.manifests import application, manifest, with_metadata

VERSION = "lockstep/soak-version"
ORDER = ("pre", "first", "second", "post")  # each is in a later phase or wave than the one before
WORKLOAD = "web"  # in the wave of "first"
POD_SECONDS = 1  # for which a Job runs, and an old Pod lingers
MOVING = "soak-moving"  # a ConfigMap that moves between apps, and its namespace
SET = "soak"  # the ApplicationSet, and the folder with a file for each of its apps


@dataclass
class SoakApp:
    """It has a folder and a namespace of its name."""

    number: int
    committed_at: list[float] = field(default_factory=list)  # by version, on the monotonic clock
    has_moving: bool = False

    @property
    def name(self) -> str:
        return f"soak-{self.number}"

    @property
    def version(self) -> int:
        return len(self.committed_at) - 1

    @property
    def has_pods(self) -> bool:
        return self.number % 10 == 0

    @property
    def is_generated(self) -> bool:
        return self.number % 4 == 2

    @property
    def uses_kustomize(self) -> bool:
        return self.number % 5 == 3

    def files(self) -> dict[str, Content]:
        moving = config_map(MOVING) | {"metadata": {"name": MOVING, "namespace": MOVING}}
        files: dict[str, Content] = {f"{self.name}/all.yaml": [*self.objects(), *[moving] * self.has_moving]}
        if self.uses_kustomize:
            files[f"{self.name}/kustomization.yaml"] = {"resources": ["all.yaml"]}
        return files

    def objects(self) -> list[Obj]:
        """`only-N` exists at version N alone, so every commit also prunes."""
        pods = f"{POD_SECONDS}s"
        changing = [
            as_hook(job("pre", run_time=pods) if self.has_pods else config_map("pre"), "PreSync"),
            config_map("first"),
            config_map(f"only-{self.version}"),
            in_wave(config_map("second"), 1),
            as_hook(config_map("post"), "PostSync"),
        ]
        if self.has_pods:
            changing.append(deployment(WORKLOAD, 1, str(self.version), shutdown_time=pods))
        return [config_map("steady"), *(with_metadata(obj, "labels", {VERSION: str(self.version)}) for obj in changing)]

    def application(self, repo_url: str) -> Obj:
        obj = application(self.name, repo_url, self.name, self.name)
        # Half of the apps answer drift after another app's commit with a self-heal, and half with a full sync.
        hints = {GENERATE_PATHS: "."} if self.number % 2 else {}
        dependency = {DEPENDS_ON: SoakApp(self.number - 1).name} if self.number % 10 == 7 else {}
        return with_metadata(obj, "annotations", hints | dependency)


def application_set(repo_url: str) -> Obj:
    app = application("{{name}}", repo_url, "{{name}}", "{{name}}")
    generator = {"git": {"repoURL": repo_url, "revision": "main", "files": [{"path": f"{SET}/*.yaml"}]}}
    template = {"metadata": app["metadata"], "spec": app["spec"]}
    return manifest("ApplicationSet", SET, spec={"generators": [generator], "template": template})


def set_files(apps: Iterable[SoakApp]) -> dict[str, Content]:
    return {f"{SET}/{app.name}.yaml": {"name": app.name} for app in apps if app.is_generated}
