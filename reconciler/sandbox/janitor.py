"""Cleans up after an owner that had no chance to. Run as a script, it leads the process group of the owner's children.

Its input is a pipe that only the owner holds open, so the input ends when the owner dies, however that happens.
"""

import os
import shutil
import signal
import sys
import time
from pathlib import Path


def clean_up_after_owner(folder: Path) -> None:
    # The kernel hangs up on a group that loses its parent while a member is paused.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.read()
    group = os.getpid()
    if os.fork():
        os.wait()
        return
    os.setsid()  # step out of the group, to outlive it
    os.killpg(group, signal.SIGKILL)
    for _ in range(50):  # a dying process may still add a file
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.1)


if __name__ == "__main__":
    clean_up_after_owner(Path(sys.argv[1]))
