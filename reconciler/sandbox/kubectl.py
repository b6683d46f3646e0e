"""Runs kubectl, always against the cluster of a named kubeconfig."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import anyio

from reconciler.health.fields import condition
from reconciler.kube import crds
from reconciler.model.objects import Obj
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.manifests import manifest
from reconciler.sandbox.processes import run_program

_ESTABLISHED_TIMEOUT = 120


class Kubectl:
    def __init__(self, program: Path, kubeconfig: Path, *options: str) -> None:
        self._command = [str(program), f"--kubeconfig={kubeconfig}", *options]

    async def run(self, *arguments: str | Path, stdin: str = "") -> str:
        # From a file: a write to a pipe fails if the program has ended without reading it.
        with tempfile.TemporaryFile() as file:
            file.write(stdin.encode())
            file.seek(0)
            return (await run_program(*self._command, *arguments, stdin=file)).decode()

    async def apply(self, objects: Sequence[Obj], files: Sequence[Path] = ()) -> list[str]:
        """Returns what was applied, as `resource/name`."""
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        sources = [f"--filename={source}" for source in (*files, *(["-"] if objects else ()))]
        options = ["--server-side", "--force-conflicts", "--validate=false", "--output=name"]
        return (await self.run("apply", *options, *sources, stdin=listed)).split()

    async def install_crds(self, files: Sequence[Path] = (), *, namespace: str = "") -> list[str]:
        """Applies `files`, or else Lockstep's CRDs, and the Namespace if one is named. Returns the CRDs' names."""
        objects = [*(() if files else crds.manifests()), *([manifest("Namespace", namespace)] if namespace else ())]
        applied = await self.apply(objects, files)
        return [name.partition("/")[2] for name in applied if name.startswith("customresourcedefinition")]

    async def wait_until_established(self, crd_names: Sequence[str]) -> None:
        """`kubectl wait` would give up on a CRD that has no conditions yet."""
        with anyio.move_on_after(_ESTABLISHED_TIMEOUT):
            while True:
                listed = json.loads(await self.run("get", "crd", *crd_names, "--output=json"))
                if all(condition(crd, "Established", "True") for crd in listed.get("items", [listed])):
                    return
                await anyio.sleep(0.1)
        raise SandboxError(f"not established after {_ESTABLISHED_TIMEOUT} s: {', '.join(crd_names)}")
