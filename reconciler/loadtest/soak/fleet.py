"""The soak's apps. Every commit to one raises its version, which each object that changes carries as a label."""

from dataclasses import dataclass, field

from reconciler.loadtest.workloads import as_hook, config_map, deployment, in_wave, job
from reconciler.model.application import GENERATE_PATHS
from reconciler.model.objects import Obj
from reconciler.sandbox.manifests import application, with_metadata

VERSION = "lockstep/soak-version"
ORDER = ("pre", "first", "second", "post")  # each is in a later phase or wave than the one before
WORKLOAD = "web"  # in the wave of "first"
POD_SECONDS = 1  # for which a Job runs, and an old Pod lingers
_WITH_PODS_EVERY = 10


@dataclass
class SoakApp:
    """It has a folder and a namespace of its name."""

    number: int
    committed_at: list[float] = field(default_factory=list)  # by version, on the monotonic clock

    @property
    def name(self) -> str:
        return f"soak-{self.number}"

    @property
    def version(self) -> int:
        return len(self.committed_at) - 1

    @property
    def has_pods(self) -> bool:
        return self.number % _WITH_PODS_EVERY == 0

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
        return with_metadata(obj, "annotations", {GENERATE_PATHS: "."} if self.number % 2 else {})
