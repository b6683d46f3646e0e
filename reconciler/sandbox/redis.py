"""A real Redis that keeps nothing on disk, so that a restart empties it."""

from pathlib import Path

from reconciler.sandbox.processes import LOOPBACK, Component, Workspace, answers


class RedisServer(Component):
    def __init__(self, workspace: Workspace, program: Path) -> None:
        port = workspace.reserve_port()
        self.url = f"redis://{LOOPBACK}:{port}/0"
        command = [str(program), "--bind", LOOPBACK, "--port", str(port), "--save", ""]
        super().__init__(workspace, "redis", command, lambda: answers(port, b"PING\r\n", b"+PONG"))
