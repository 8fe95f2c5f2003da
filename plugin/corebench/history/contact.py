"""How commands and the daemon reach each other through the state directory, with no port or signal."""

from __future__ import annotations

import contextlib
import enum
import errno
import json
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from corebench import Failure
from corebench.history.store import replace_file

REQUESTS, NOTICE = "requests", "daemon.json"


class Request(bytes, enum.Enum):
    MEASURE = b"m"
    ACCEPT = b"a"


@dataclass(frozen=True)
class Notice:
    """What the daemon knows and the state file does not."""

    pid: int
    since: float  # seconds from boot to the process's start, which tells a reused pid apart
    status: str
    waiting_for: str
    next_round: int | None
    offered: int
    usable: str
    usable_count: int
    replaced: str


def open_requests(directory: Path) -> int:
    path = directory / REQUESTS
    path.unlink(missing_ok=True)
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)  # as a writer too, so it never reads as closed


def send_request(directory: Path, request: Request) -> None:
    path = directory / REQUESTS
    try:
        with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "wb", buffering=0) as pipe:
            if not stat.S_ISFIFO(os.fstat(pipe.fileno()).st_mode):
                raise Failure(f"{path} is not the daemon's pipe")
            pipe.write(request.value)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENXIO):
            raise Failure(f"no daemon is running for {directory}") from None
        hint = "; ask as root or as the daemon's user" if error.errno == errno.EACCES else ""
        raise Failure(f"cannot write to {path}: {error.strerror}{hint}") from None


def write_notice(directory: Path, notice: Notice) -> None:
    replace_file(directory / NOTICE, json.dumps(vars(notice)).encode(), durable=False)


def read_notice(directory: Path) -> Notice | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        notice = Notice(**json.loads((directory / NOTICE).read_bytes()))
        counts = notice.offered, notice.usable_count, notice.next_round or 0
        if min(counts) >= 0 and isinstance(notice.usable, str):
            return notice
    return None
