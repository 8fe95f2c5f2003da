"""How `remeasure` and `accept` reach the daemon: a Unix socket in the state directory.

The daemon confirms each request, and passes over one whose sender has given up. So what the command
reports is what happened.
"""

from __future__ import annotations

import contextlib
import enum
import errno
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

from corebench import Failure
from corebench.process import as_owner

FILE, TAKEN = "requests", b"."
ANSWER_S = 10.0  # a run, or a question to the startd, may be in the way
SENDER_S = 0.2


class Request(bytes, enum.Enum):
    MEASURE = b"m"
    ACCEPT = b"a"


def listen(directory: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with _address(directory) as address:
        Path(address).unlink(missing_ok=True)
        listener.bind(address)
        os.chmod(address, 0o600)
    listener.listen()
    listener.setblocking(False)
    return listener


def take(listener: socket.socket, act: Callable[[Request], None]) -> None:
    """Acts on the next request, if there is one. Its sender returns when that is done."""
    with contextlib.ExitStack() as stack:
        try:
            sender = stack.enter_context(listener.accept()[0])
            sender.settimeout(SENDER_S)
            request = Request(sender.recv(1))
            sender.send(TAKEN)
        except (OSError, ValueError):
            return
        act(request)


def send(directory: Path, request: Request) -> None:
    try:
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.settimeout(ANSWER_S)
            with _address(directory) as address:
                daemon.connect(address)
            daemon.send(request.value)
            if daemon.recv(1) != TAKEN:
                raise ConnectionResetError
            with contextlib.suppress(socket.timeout):
                daemon.recv(1)  # it hangs up once it has acted
    except (socket.timeout, BlockingIOError, ConnectionResetError, BrokenPipeError):
        why = f"it is stopped, or was busy for {ANSWER_S:g} s; see `condor_corebench doctor`"
        raise Failure(f"the daemon did not take the request: {why}") from None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ECONNREFUSED):
            raise Failure(f"no daemon is running for {directory}") from None
        hint = "; ask as root or as the daemon's user" if error.errno == errno.EACCES else ""
        raise Failure(f"cannot write to {directory / FILE}: {error.strerror}{hint}") from None


@contextlib.contextmanager
def _address(directory: Path) -> Iterator[str]:
    """A socket's path may have only 107 bytes, and a glidein's is often longer."""
    with as_owner(directory):
        descriptor = os.open(directory, os.O_PATH | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{descriptor}/{FILE}"
        finally:
            os.close(descriptor)
