"""What the controller and the script process say to each other: one line of JSON each way."""

from typing import Any

import msgspec

CPU_SECONDS = 1
MEMORY_BYTES = 64 * 2**20
LONGEST_MESSAGE = 4096


class Request(msgspec.Struct):
    source: str
    open_libs: bool
    obj: dict[str, Any]


class Reply(msgspec.Struct):
    status: str | None = None  # None: the script gave no verdict
    message: str = ""
    error: str = ""
