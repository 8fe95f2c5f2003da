"""The daemon's log: journald with structured fields or, where there is none, a bounded file.

Never stderr, all of which the startd keeps in memory. Python's `logging`, which systemd's bindings load
too, would add a twentieth to the size of the daemon.
"""

from __future__ import annotations

import contextlib
import enum
import socket
import syslog
import time
from pathlib import Path

from corebench import PROGRAM
from corebench.process import as_owner
from corebench.text import plain

SOCKET, SEND_S = "/run/systemd/journal/socket", 0.2
FILE_NAME, FILE_BYTES = "CoreBenchLog", 1 << 20
MAX_MESSAGE_BYTES = 4000
REPEAT_S = 86400


class Event(enum.Enum):
    """Each kind of entry, with its MESSAGE_ID and priority."""

    STARTED = "afb735e29ce347bdb7eaefca98a92764", syslog.LOG_INFO
    STOPPED = "ab5f071174664144ac54669200eb6c94", syslog.LOG_INFO
    CONFIGURED = "41b45d18770546419a1211b125354ef2", syslog.LOG_INFO
    RESULT = "1c09f08d752848c6966afc2bd3e5db40", syslog.LOG_INFO
    REJECTED = "d57e1915d5784fb7a2522d84c3db9939", syslog.LOG_INFO
    THRESHOLD = "2f5c6d4817f14e6f81a3623335d149f6", syslog.LOG_INFO
    BOOT_SKIPPED = "1b81f0ac30394b6e93e5f291a51adfb6", syslog.LOG_NOTICE
    CPUS_CHANGED = "1d24ff57d2014eb59ffd09f108f37b81", syslog.LOG_NOTICE
    REPLACED = "7094ce541e604462ae597e70c0b3a731", syslog.LOG_NOTICE
    NEW_BASELINE = "5c0d1f6be0a44c4f9d3a7e82b61c94d7", syslog.LOG_NOTICE
    CHANGED = "3d8a6c51e07b4f2c9a41d5b7e6f0c283", syslog.LOG_NOTICE
    HEALTHY = "feb1ead7a05b43eeada4434015243520", syslog.LOG_NOTICE
    UNHEALTHY = "b21d2e65729d4116a14555603bc139b1", syslog.LOG_WARNING
    CLAMPED = "b942e8159171455b9671b62986f4d337", syslog.LOG_WARNING
    BAD_KNOB = "a412e4c932e547f79acdf290a0fd7f1a", syslog.LOG_WARNING
    STATE_TROUBLE = "9de98e4b32bb4d418f6b9394f6527293", syslog.LOG_WARNING
    WITHHELD = "7c2e91d4b8a6430f85d3e06a1f9b47c5", syslog.LOG_WARNING
    METRICS_TROUBLE = "e47b0c9a5d134b86a2f8c3197d6e50ba", syslog.LOG_WARNING
    CONDOR_TROUBLE = "0056712ca6f84670a01abe385e460ec4", syslog.LOG_WARNING
    FAILED = "527b9494446f467bb510df2b68cc7aa1", syslog.LOG_ERR

    def __init__(self, message_id: str, priority: int) -> None:
        self.message_id, self.priority = message_id, priority


class Journal:
    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        self._said: dict[tuple[Event, object], float] = {}

    def log(self, event: Event, message: str, **fields: object) -> None:
        """Fields become COREBENCH_<NAME>; those that are None are left out."""
        message = plain(message, MAX_MESSAGE_BYTES)
        named = {
            f"COREBENCH_{name.upper()}": plain(str(value))
            for name, value in fields.items()
            if value is not None
        }
        if not _to_journald(event, message, named):
            pairs = (f"{name}={value}" for name, value in named.items())
            self._to_file(" ".join([event.name, message, *pairs]))

    def log_once(self, event: Event, message: str, about: object = None, **fields: object) -> None:
        """For a condition that lasts: said again only after a day. It is known by `about`, or its text."""
        now, key = time.monotonic(), (event, about or message)
        self._said = {key: when for key, when in self._said.items() if now - when < REPEAT_S}
        if key not in self._said:
            self._said[key] = now
            self.log(event, message, **fields)

    def forget(self, event: Event) -> None:
        """The condition ended, so its return is news."""
        self._said = {key: when for key, when in self._said.items() if key[0] is not event}

    def _to_file(self, line: str) -> None:
        if self.directory:
            path = self.directory / FILE_NAME
            with contextlib.suppress(OSError), as_owner(self.directory):
                if path.is_file() and path.stat().st_size >= FILE_BYTES - 2 * MAX_MESSAGE_BYTES:
                    path.replace(f"{path}.1")
                with open(path, "a", encoding="utf-8") as file:
                    file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n")


def _to_journald(event: Event, message: str, fields: dict[str, str]) -> bool:
    """One datagram in the journal's native protocol. A journald that hangs does not hold us up for long."""
    known = {"MESSAGE_ID": event.message_id, "PRIORITY": event.priority, "SYSLOG_IDENTIFIER": PROGRAM}
    entry = "".join(f"{name}={value}\n" for name, value in {"MESSAGE": message, **known, **fields}.items())
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        journal.settimeout(SEND_S)
        return bool(journal.sendto(entry.encode(), SOCKET))
    return False
