"""Runs what a container would run, as a local process on loopback; and the programs of real containers."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import aiohttp
import anyio

from reconciler.sandbox.processes import LOOPBACK, Component

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    """Its output. A failure shows all that it said."""
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout.strip()


class Host:
    """Stands for one network namespace. `ports` are replaced by free ones, wherever they appear."""

    def __init__(self, workspace, binaries, ports, **replacements):
        self.workspace = workspace
        self.ports = {port: workspace.reserve_port() for port in ports}
        self._replacements = {"0.0.0.0": LOOPBACK, **{str(old): str(new) for old, new in self.ports.items()}}
        self._replacements |= replacements
        self._image = {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), str(binaries.folder), os.environ["PATH"]]),
            "LOCKSTEP_BIN_DIR": str(binaries.folder),
            "HOME": str(workspace.folder),
            "TMPDIR": str(workspace.folder),
        }

    def volume(self, name):
        (folder := self.workspace.folder / name).mkdir(exist_ok=True)
        return folder

    def container(self, name, command, environment, mounts):
        """`mounts` gives the volume of each mount path."""
        places = self._replacements | {path: str(self.volume(volume)) for path, volume in mounts.items()}
        pattern = re.compile("|".join(rf"\b{old}\b" if old.isdecimal() else re.escape(old) for old in places))

        def localized(text):
            return pattern.sub(lambda found: places[found[0]], text)

        variables = self._image | {variable: localized(value) for variable, value in environment.items()}
        return Container(self.workspace, name, command, variables, localized)

    async def get(self, port, path, token=""):
        """The status and the body, or (0, "") if nothing listens."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            async with aiohttp.request("GET", f"http://{LOOPBACK}:{self.ports[port]}{path}", headers=headers) as reply:
                return reply.status, await reply.text()
        except aiohttp.ClientError:
            return 0, ""


class Container(Component):
    """`start` waits for `probe`, which is a command or an async function."""

    def __init__(self, workspace, name, command, environment, localized):
        self.probe = None
        self._localized = localized
        super().__init__(workspace, name, list(map(localized, command)), self._passes, environment)

    async def exec(self, *command, check=True):
        command = list(map(self._localized, command))
        return await anyio.run_process(command, env=self._environment, stdin=subprocess.DEVNULL, check=check)

    async def _passes(self):
        if callable(self.probe):
            return await self.probe()
        if (await self.exec(*self.probe, check=False)).returncode == 0:
            return True
        await anyio.sleep(0.5)  # each try costs a process
        return False
