"""The work that is timed. Importing this module loads numpy, so only workers do.

Each kernel is one call into a plain C loop of numpy's: no BLAS, no interpreter loop, no random
generator. Each problem is built backwards from its answer, in numbers that binary floating point
holds exactly, so the right result is known to the bit on every CPU.

Changing a kernel or a size changes what a score means: see METHOD in method.py.
"""

from __future__ import annotations

import mmap
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from corebench.measure.method import FLOATING_NS, INTEGER_NS, MEMORY

Array = Any

LONG, SHORT = 32768, 8192  # elements; a problem fits in a core's own cache
LINE_WORDS = 8  # one word is read from each 64 bytes
WINDOW_WORDS = LINE_WORDS * LONG
WINDOW_BYTES = 8 * WINDOW_WORDS


class Problem(NamedTuple):
    solve: Callable[[], Array]
    answer: Array

    def check(self, result: Array) -> bool:
        """Also wipes the result, so that a call that did nothing cannot pass on the last one's work."""
        right = bool((result == self.answer).all())
        result.fill(0)
        return right


def _scatter(count: int, below: int, seed: int = 0) -> Array:
    """Patternless integers that, unlike a generator's, are the same in every numpy release."""
    state = np.arange(seed * LONG + 1, seed * LONG + count + 1, dtype=np.uint64)
    for odd in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        state *= np.uint64(odd)
        state ^= state >> np.uint64(29)
    return (state % np.uint64(below)).astype(np.int64)


def _into(function: Callable[..., Array], answer: Array, *inputs: Array) -> Problem:
    return Problem(partial(function, *inputs, out=np.empty_like(answer)), answer)


def running_sum() -> Problem:
    totals = _scatter(LONG, 1 << 30) / 4
    return _into(np.add.accumulate, totals, np.diff(totals, prepend=0))


def square_root() -> Problem:
    roots = (_scatter(LONG, 1 << 24) + 1) / 8
    return _into(np.sqrt, roots, roots * roots)


def running_quotient() -> Problem:
    quotients = np.ldexp(3.0, _scatter(LONG // 2, 40).astype(np.intc))
    return _into(np.divide.accumulate, quotients, np.append(quotients[0], quotients[:-1] / quotients[1:]))


def complex_quotient() -> Problem:
    quotients = _scatter(LONG // 2, 1000) + 1j * _scatter(LONG // 2, 1000, 1)
    divisors = (1 + 1j) * (1 << _scatter(LONG // 2, 8, 2))
    return _into(np.divide, quotients, quotients * divisors, divisors)


def histogram() -> Problem:
    height = _scatter(4096, 1000) / 2
    bins = np.argsort(_scatter(LONG, 1 << 62)) % 4096
    return Problem(partial(np.bincount, bins, height[bins]), height * (LONG // 4096))


def remainder() -> Problem:
    divisors = _scatter(LONG, 1000) + 1000
    rests = _scatter(LONG, 1000, 1)
    dividends = _scatter(LONG, 1 << 19, 2) * divisors + rests
    return _into(np.remainder, rests.astype(np.int32), dividends.astype(np.int32), divisors.astype(np.int32))


def running_product() -> Problem:
    signs = 1 - 2 * _scatter(LONG, 2)
    return _into(np.multiply.accumulate, signs, np.append(signs[0], signs[:-1] * signs[1:]))


def merge_sort() -> Problem:
    shuffled = np.argsort(_scatter(SHORT, 1 << 62))
    return Problem(partial(np.sort, shuffled, kind="stable"), np.arange(SHORT))


def radix_sort() -> Problem:
    order = np.argsort(_scatter(SHORT, 1 << 62, 1))
    keys = np.empty(SHORT, np.uint16)
    keys[order] = np.arange(SHORT) * 7
    return Problem(partial(keys.argsort, kind="stable"), order)


def common_divisor() -> Problem:
    common = _scatter(SHORT, 100) + 1
    prime = 65521  # shares no factor with a smaller number
    other = _scatter(SHORT, prime - 1, 1) + 1
    return _into(np.gcd, *(numbers.astype(np.int32) for numbers in (common, common * prime, common * other)))


def stream(buffer_bytes: int) -> Problem:
    """Each call reads the next window of a buffer that is too large for the caches."""
    count = buffer_bytes // WINDOW_BYTES
    memory = mmap.mmap(-1, count * WINDOW_BYTES, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # a kernel without huge pages refuses the advice
        memory.madvise(mmap.MADV_NOHUGEPAGE)  # their supply varies, and making them stalls jobs
    windows = np.frombuffer(memory, np.int64).reshape(count, WINDOW_WORDS)[:, ::LINE_WORDS]
    words = _scatter(LONG, 1 << 40)
    for window in windows:
        window[:] = words
    turns = cycle(list(windows))
    return Problem(lambda: np.bitwise_xor.reduce(next(turns), keepdims=True), np.bitwise_xor.reduce(words))


def build(buffer_bytes: int) -> dict[str, Problem]:
    problems: dict[str, Problem] = {name: globals()[name]() for name in (*FLOATING_NS, *INTEGER_NS)}
    return {**problems, MEMORY: stream(buffer_bytes)}


def software() -> str:
    return f"Python {sys.version_info.major}.{sys.version_info.minor}, numpy {np.__version__}"
