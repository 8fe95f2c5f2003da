"""The probe: how fast a core's clock runs, which is what health asks. It needs no numpy.

The remainder of a long integer is a chain of divisions, each of which waits for the last one's result
in a register. The chain leaves most of the core unused and stores nothing that it reads back. So a
sibling's job, a crowded cache or a mitigation has little to slow, above all in the fastest call.
"""

from __future__ import annotations

import time

BITS, DIVISOR = 360_000, 1_000_003
REFERENCE_NS = 44_000  # about a Zen 5's; probes are compared only on one node
NUMBER, ANSWER = (1 << BITS) - 1, pow(2, BITS, DIVISOR) - 1
CALLS = 4


def probe() -> float | None:
    """The speed by the fastest of a few calls; None after a wrong answer."""
    times = []
    for _ in range(CALLS):
        start_ns = time.perf_counter_ns()  # no system call, whose cost would depend on the mitigations
        answer = NUMBER % DIVISOR
        times.append(time.perf_counter_ns() - start_ns)
        if answer != ANSWER:
            return None
    return REFERENCE_NS / max(1, min(times))
