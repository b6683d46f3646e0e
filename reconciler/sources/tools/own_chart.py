"""Runs Helm on a chart that comes from no repository, to have Go templates evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from anyio import to_thread

from reconciler.sources.options import RenderOptions
from reconciler.sources.tools.known_inputs import Reads
from reconciler.sources.tools.toolbox import GO_TUNING, Toolbox, ToolRunner

MAX_MEMORY = 1 << 30


@dataclass(frozen=True)
class OwnChart:
    files: Mapping[str, bytes]  # by path, which no user may choose
    data: bytes  # the string `.Values.data`, which unlike a chart's file may be of any size

    async def template(self, folder: Path, options: RenderOptions, toolbox: Toolbox) -> bytes:
        helm = await toolbox.program("helm")
        runner = ToolRunner(folder / "chart", folder / "scratch", replace(options, mask_messages=False), toolbox)
        data = await to_thread.run_sync(self._write, runner)
        command = {"helm template": [helm.path, "template", ".", f"--set-file=data={data}"]}
        return await runner.run(command, reads=Reads([]), env=GO_TUNING, max_memory=MAX_MEMORY)

    def _write(self, runner: ToolRunner) -> Path:
        for name, content in self.files.items():
            (runner.root / name).parent.mkdir(parents=True, exist_ok=True)
            (runner.root / name).write_bytes(content)
        runner.scratch.mkdir()
        return runner.stage(self.data, "data", is_yaml=False)
