"""The life of a lasting cron job under a startd or a schedd: what wakes it, and what ends it."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import corebench
from corebench.log import Event, Journal
from corebench.process import STOP_SIGNALS

STDOUT = 1
OUTPUT_CLOSED = "HTCondor closed our output"
CRASH_REST_S = 300.0  # HTCondor restarts us without back-off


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

    def sleep(self, seconds: float, listener: socket.socket | None = None) -> bool:
        """Returns early for a signal, or with true when somebody calls the listener."""
        poll = select.poll()
        poll.register(self._out, 0)  # errors only
        poll.register(self._signals, select.POLLIN)
        if listener:
            poll.register(listener, select.POLLIN)
        ready = dict(poll.poll(max(0.0, seconds) * 1000))
        if self._out in ready:
            raise Stop(OUTPUT_CLOSED)
        self.check_installation()
        with contextlib.suppress(BlockingIOError):
            os.read(self._signals, 4096)
        return listener is not None and listener.fileno() in ready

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


def serve(loop: Callable[[Alarms, Journal], None]) -> int:
    # HTCondor closes our stdin, and a pipe that took its number would be mistaken for it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    journal, alarms = Journal(Path.cwd()), Alarms(STDOUT)  # we are started in $(LOG)
    try:
        try:
            loop(alarms, journal)
        except BrokenPipeError:
            raise Stop(OUTPUT_CLOSED) from None
        except Exception:
            alarms.check_installation()
            journal.log(Event.FAILED, f"Restarting in {CRASH_REST_S:.0f} s after: {traceback.format_exc()}")
            alarms.sleep(CRASH_REST_S)
    except Stop as stop:
        journal.log(Event.STOPPED, f"Stopping: {stop}")
        return 0
    return 1
