"""Runs the load test in a network namespace with loopback only: the peer's metrics port listens on every address."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

from reconciler.loadtest.errors import LoadTestError

_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 1
_REQUEST = struct.Struct("16sH22x")  # struct ifreq


def isolate() -> None:
    """Returns once loopback is the only network. Otherwise the command starts over in a new namespace."""
    with socket.socket() as control:
        flags = {name: _flags(control, name) for _, name in socket.if_nameindex()}
        if any(value & _UP for name, value in flags.items() if name != "lo"):
            _start_over()
        if not flags["lo"] & _UP:
            fcntl.ioctl(control, _SET_FLAGS, _REQUEST.pack(b"lo", flags["lo"] | _UP))


def _flags(control: socket.socket, name: str) -> int:
    return int(_REQUEST.unpack(fcntl.ioctl(control, _GET_FLAGS, _REQUEST.pack(name.encode(), 0)))[1])


def _start_over() -> None:
    as_user = ["unshare", "--net", "--map-root-user"]
    for command in (["unshare", "--net"], as_user) if os.geteuid() == 0 else (as_user,):
        try:
            tried = subprocess.run([*command, "true"], capture_output=True, text=True)
        except OSError:
            problem = "unshare, of util-linux, is not installed"
            break
        if tried.returncode == 0:
            os.execvp("unshare", [*command, sys.executable, *sys.orig_argv[1:]])
        problem = tried.stderr.strip()
    raise LoadTestError(
        f"the peer would listen on every address, and no network namespace can be made for it ({problem}). "
        "Allow user namespaces, or run this in a container that has no network"
    )
