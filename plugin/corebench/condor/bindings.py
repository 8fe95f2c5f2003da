"""Calls into htcondor2, each in a short-lived child with a deadline.

The bindings exit the process on a syntax error in condor_config, and hang on a stopped daemon.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from corebench import Failure
from corebench.process import forked

T = TypeVar("T")
ANONYMOUS = [f"SEC_CLIENT_{part}" for part in ("AUTHENTICATION", "ENCRYPTION", "INTEGRITY")]


def read(htcondor: Any, query: Callable[[], T]) -> T:
    """For use within `call`. A cron job has no token, but a daemon may not demand one for reading."""
    try:
        return query()
    except Exception:  # its class differs between releases
        for name in ANONYMOUS:
            htcondor.param[name] = "OPTIONAL"
        return query()


def call(what: str, function: Callable[[Any], T], deadline_s: float) -> T:
    """Returns function(htcondor2), or raises Failure with "cannot <what>" and the cause."""
    complaints, stderr = os.pipe2(os.O_NONBLOCK)

    def task(pipe: Connection) -> None:
        os.dup2(stderr, 2)
        warnings.simplefilter("ignore")
        try:
            import htcondor2

            pipe.send((function(htcondor2), None))
        except Exception as error:
            pipe.send((None, str(error) or type(error).__name__))

    with open(complaints, "rb", buffering=0) as said, open(stderr, "wb"):
        try:
            with forked([("corebench/ask", task)]) as [child]:
                if not child.pipe.poll(deadline_s):
                    raise Failure(f"cannot {what}: no answer within {deadline_s:g} s")
                result: T
                result, cause = child.pipe.recv()
        except EOFError:
            last_words = (said.read(2000) or b"").decode(errors="replace")
            cause = last_words or f"HTCondor's library {child.ending()}"
        except OSError as error:
            cause = str(error)
    if cause:
        raise Failure(f"cannot {what}: {' '.join(cause.split())}")
    return result
