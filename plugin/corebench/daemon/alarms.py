"""Everything that can wake the daemon: time, signals, requests, an upgrade, and HTCondor going away."""

from __future__ import annotations

import contextlib
import os
import select
import signal
from typing import NoReturn

import corebench
from corebench.machine.children import STOP_SIGNALS

STDOUT = 1
OUTPUT_CLOSED = "HTCondor closed our output"


class Stop(BaseException):
    """Raised wherever the daemon happens to be, since the startd allows it one second to leave."""


class Alarms:
    def __init__(self, out: int) -> None:
        self.reconfig = False
        self._out, self._installation = out, _installation()
        self._signals, writer = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGHUP, self._on_reconfig)
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_stop)

    def sleep(self, seconds: float, requests: int | None = None) -> bytes:
        """Returns early for a signal, or with the requests that came."""
        poll = select.poll()
        poll.register(self._out, 0)  # errors only
        for readable in (self._signals, requests):
            if readable is not None:
                poll.register(readable, select.POLLIN)
        ready = dict(poll.poll(max(0.0, seconds) * 1000))
        if self._out in ready:
            raise Stop(OUTPUT_CLOSED)
        self.check_installation()
        with contextlib.suppress(BlockingIOError):
            os.read(self._signals, 4096)
        return os.read(requests, 65536) if requests is not None and requests in ready else b""

    def check_installation(self) -> None:
        """Children load modules as they need them, and would mix old code with new."""
        if _installation() != self._installation:
            raise Stop("our files were upgraded or removed")

    def _on_reconfig(self, *_: object) -> None:
        self.reconfig = True

    def _on_stop(self, number: int, _: object) -> NoReturn:
        for other in STOP_SIGNALS:
            signal.signal(other, signal.SIG_IGN)
        raise Stop(f"received {signal.Signals(number).name}")


def _installation() -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = os.stat(corebench.__file__)
        return status.st_ino, status.st_mtime_ns
    return None
